import {
  buildRunUrl,
  type DagRef,
  formatDuration,
  formatState,
  formatTime,
  getStateAppearance,
  Link,
} from "@/components";
import "./pipelines.css";

type RecentRun = {
  run_id: string;
  run_type: string | null;
  state: string | null;
  started_at: string | null;
  duration_ms: number | null;
};

/** One bar per run, with a height proportional to its duration. `runs` is ordered newest first. */
export function RecentRuns({ dag, runs }: { dag: DagRef; runs: RecentRun[] }) {
  const maxDurationMs = Math.max(1, ...runs.map((run) => run.duration_ms ?? 0));
  return (
    <div className="recent-runs">
      {runs.map(({ run_id, run_type, state, started_at, duration_ms }) => {
        const label = [
          formatState(state),
          started_at && formatTime(started_at),
          duration_ms && formatDuration(duration_ms),
          run_type,
        ]
          .filter(Boolean)
          .join(" · ");
        return (
          <Link
            key={run_id}
            href={buildRunUrl({ ...dag, run_id })}
            title={label}
            aria-label={label}
            tabIndex={-1}
            data-tone={getStateAppearance(state).tone}
            data-state={state}
          >
            <i style={{ height: `${duration_ms == null ? 100 : 30 + (70 * duration_ms) / maxDurationMs}%` }} />
          </Link>
        );
      })}
    </div>
  );
}
