import { useVirtualizer } from "@tanstack/react-virtual";
import { type ReactNode, useRef } from "react";
import { formatDuration, getStateAppearance, Link, StateIcon, useClock } from "@/components";
import "./gantt.css";

/** `endMs` is null while the span is in progress. */
export type GanttSpan = { startMs: number; endMs: number | null; state: string | null; title: string };
export type GanttRow = {
  label: string;
  to: string;
  state: string | null;
  badge?: ReactNode;
  duration: ReactNode;
  spans: GanttSpan[];
  /** The task's time breakdown. Set only for tasks on the critical path. */
  criticalPathSummary?: string;
};

const ROW_HEIGHT = 32;
const HEADER_HEIGHT = 34;
const TICK_STEPS_S = [0.25, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 43_200, 86_400];

export function Gantt({ rows }: { rows: GanttRow[] }) {
  const scrollContainer = useRef<HTMLDivElement>(null);
  const firstFailedIndex = rows.findIndex((row) => row.state === "failed");
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scrollContainer.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 10,
    initialOffset: firstFailedIndex > 10 ? (firstFailedIndex - 5) * ROW_HEIGHT : 0,
  });
  const spans = rows.flatMap((row) => row.spans);
  const now = useClock((time) => (spans.some((span) => span.endMs === null) ? time : 0));
  const start = spans.reduce((min, span) => Math.min(min, span.startMs), Infinity);
  const totalMs = spans.reduce((max, span) => Math.max(max, (span.endMs ?? now) - start), 1000);
  const tickStepMs =
    (TICK_STEPS_S.find((seconds) => seconds * 6000 >= totalMs) ?? Math.ceil(totalMs / 6 / 86_400_000) * 86_400) * 1000;
  const ticks = Array.from({ length: Math.ceil((totalMs * 0.95) / tickStepMs) }, (_, index) => index * tickStepMs);
  const toPercent = (ms: number) => `${(100 * ms) / totalMs}%`;

  return (
    <div ref={scrollContainer} className="gantt">
      <div className="gantt-row gantt-header muted small" style={{ height: HEADER_HEIGHT }}>
        <span>Task</span>
        <div className="gantt-track">
          {ticks.map((tick) => (
            <span key={tick} style={{ left: toPercent(tick) }}>
              {formatDuration(tick)}
            </span>
          ))}
        </div>
        <span>Duration</span>
      </div>
      <div style={{ position: "relative", height: virtualizer.getTotalSize() }}>
        {virtualizer.getVirtualItems().map(({ index, start: top }) => {
          const row = rows[index] as GanttRow;
          return (
            <Link
              key={row.to}
              href={row.to}
              className="gantt-row"
              data-row
              data-state={row.state}
              data-is-critical={Boolean(row.criticalPathSummary)}
              title={row.criticalPathSummary}
              style={{ top, height: ROW_HEIGHT }}
            >
              <span className="row" title={row.label}>
                <StateIcon state={row.state} />
                <span className="truncate">{row.label}</span>
                {row.badge}
              </span>
              <div className="gantt-track" style={{ backgroundSize: toPercent(tickStepMs) }}>
                {row.spans.map(({ startMs, endMs, state, title }) => (
                  <i
                    key={`${title} ${startMs}`}
                    title={title}
                    data-tone={getStateAppearance(state).tone}
                    data-state={state}
                    style={{
                      left: toPercent(startMs - start),
                      width: toPercent(Math.max(0, (endMs ?? now) - startMs)),
                    }}
                  />
                ))}
              </div>
              <span className="muted">{row.duration}</span>
            </Link>
          );
        })}
      </div>
    </div>
  );
}
