import { useVirtualizer } from "@tanstack/react-virtual";
import { Layers } from "lucide-react";
import { type CSSProperties, type KeyboardEvent, useLayoutEffect, useRef } from "react";
import type { Schema } from "@/api/client";
import {
  buildRunUrl,
  buildTaskUrl,
  type DagRef,
  formatDuration,
  formatState,
  formatTime,
  getStateAppearance,
  Link,
} from "@/components";
import { isSimulated } from "../run/RunType";
import "./grid.css";

type Props = { dag: DagRef; tasks: Schema["Task"][]; runs: Schema["GridRun"][] };

const getRunTime = (run: Schema["GridRun"]) => run.run_after ?? run.started_at ?? run.queued_at ?? run.logical_date;
const joinLabelParts = (...parts: (string | null | false)[]) => parts.filter(Boolean).join(" · ");

const ROW_HEIGHT = 26;
const HEADER_HEIGHT = 132;
const KEY_OFFSETS: Record<string, [number, number]> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};

function moveFocus(event: KeyboardEvent) {
  const [offset, { row, column }] = [KEY_OFFSETS[event.key], (event.target as HTMLElement).dataset];
  if (!offset || !row) return;
  event.preventDefault();
  const selector = `[data-row="${Number(row) + offset[0]}"][data-column="${Number(column) + offset[1]}"]`;
  event.currentTarget.querySelector<HTMLElement>(selector)?.focus();
}

/** One column per run, oldest first, and one row per task. The arrow keys move the focus between cells. */
export function RunGrid({ dag, tasks, runs }: Props) {
  const scrollContainer = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: tasks.length,
    getScrollElement: () => scrollContainer.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 8,
    scrollMargin: HEADER_HEIGHT,
  });
  useLayoutEffect(() => {
    scrollContainer.current?.scrollTo({ left: scrollContainer.current.scrollWidth });
  }, []);
  const maxDurationMs = Math.max(1, ...runs.map((run) => run.duration_ms ?? 0));
  const times = runs.map(getRunTime).map((timestamp) => timestamp && formatTime(timestamp));
  const getCellProps = (state: string | null, row: number, column: number) => ({
    className: "grid-cell",
    tabIndex: row === -1 && column === runs.length - 1 ? 0 : -1,
    "data-tone": getStateAppearance(state).tone,
    "data-state": state ?? "none",
    "data-row": row,
    "data-column": column,
  });

  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: the handler only moves the focus between child links
    <div
      ref={scrollContainer}
      className="grid"
      onKeyDown={moveFocus}
      style={{ "--run-count": runs.length } as CSSProperties}
    >
      <div className="grid-row grid-header" style={{ height: HEADER_HEIGHT }}>
        <div className="grid-label muted small">
          <span>{formatDuration(maxDurationMs)}</span>
          <span>Run</span>
        </div>
        {runs.map((run, column) => {
          const label = joinLabelParts(
            formatState(run.state),
            run.duration_ms != null && formatDuration(run.duration_ms),
            times[column] ?? null,
            run.run_type,
          );
          const hasLabel = column % 7 === 0 && (column === 0 || column < runs.length - 2);
          return (
            <Link
              key={run.run_id}
              href={buildRunUrl(run)}
              title={label}
              aria-label={label}
              {...getCellProps(run.state, -1, column)}
            >
              {hasLabel && <time>{times[column]}</time>}
              <b
                data-is-simulated={isSimulated(run)}
                style={{ height: 3 + (68 * (run.duration_ms ?? 0)) / maxDurationMs }}
              />
            </Link>
          );
        })}
      </div>
      <div className="grid-body" style={{ height: virtualizer.getTotalSize() }}>
        {virtualizer.getVirtualItems().map(({ index: row, start }) => {
          const { task_id, is_mapped } = tasks[row] as Props["tasks"][number];
          return (
            <div key={task_id} className="grid-row" style={{ top: start - HEADER_HEIGHT, height: ROW_HEIGHT }}>
              <div className="grid-label row" title={task_id}>
                <span className="truncate">{task_id}</span>
                {is_mapped && <Layers aria-label="Mapped" />}
              </div>
              {runs.map(({ run_id, task_states }, column) => {
                const state = Object.hasOwn(task_states, task_id) ? task_states[task_id] : undefined;
                const label = joinLabelParts(task_id, formatState(state), times[column] ?? null);
                const url =
                  state === undefined ? buildRunUrl({ ...dag, run_id }) : buildTaskUrl({ ...dag, run_id, task_id });
                return (
                  <Link
                    key={run_id}
                    href={url}
                    title={label}
                    aria-label={label}
                    {...getCellProps(state === undefined ? "absent" : state, row, column)}
                  />
                );
              })}
            </div>
          );
        })}
      </div>
    </div>
  );
}

export function GridLegend({ hasSimulatedRuns }: { hasSimulatedRuns: boolean }) {
  return (
    <div className="row wrap muted small grid-legend">
      {["success", "failed", "upstream_failed", "running", "up_for_retry", "queued", "skipped"].map((state) => (
        <span key={state} className="row">
          <i className="grid-cell" data-tone={getStateAppearance(state).tone} data-state={state} />
          {formatState(state)}
        </span>
      ))}
      {hasSimulatedRuns && (
        <span className="row">
          <b data-tone="success" data-is-simulated /> Simulated history
        </span>
      )}
    </div>
  );
}
