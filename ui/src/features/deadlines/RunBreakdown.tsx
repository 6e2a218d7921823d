import { type Schema, useQuery } from "@/api/client";
import { Card, formatDuration, type RunRef, Time } from "@/components";
import { formatForecastRange, formatRelativeDay, formatTimeInZone } from "./format";
import { useCriticalPath } from "./queries";
import "./deadlines.css";

type Breakdown = Schema["CriticalPath"]["seconds"];

const PHASES = [
  { phase: "queue", label: "Queued", tone: "neutral" },
  { phase: "sensors", label: "Sensors", tone: "accent" },
  { phase: "retries", label: "Retries", tone: "warning" },
  { phase: "work", label: "Execution", tone: "success" },
] as const;

const getTotalSeconds = (breakdown: Breakdown | null) =>
  PHASES.reduce((sum, { phase }) => sum + (breakdown?.[phase] ?? 0), 0);
const formatSeconds = (seconds = 0) => formatDuration(Math.round(seconds * 10) * 100);

export default function RunBreakdown(run: RunRef & { state: string | null }) {
  const path = useCriticalPath(run).data;
  const isRunning = run.state === "running";
  if (!path || (!path.tasks.length && !isRunning)) return null;
  const { seconds, usual_seconds: baseline } = path;
  const maxSeconds = Math.max(getTotalSeconds(seconds), getTotalSeconds(baseline), 1);
  return (
    <Card>
      {path.tasks.length > 0 && <strong className="deadline-summary">{path.summary}</strong>}
      {isRunning && <RunForecast {...run} />}
      {path.tasks.length > 0 && (
        <>
          <div className="run-breakdown">
            <BreakdownBar label="This run" breakdown={seconds} maxSeconds={maxSeconds} />
            {baseline && <BreakdownBar label="Baseline" breakdown={baseline} maxSeconds={maxSeconds} />}
          </div>
          <div className="run-legend small">
            {PHASES.filter(({ phase }) => seconds[phase] || baseline?.[phase]).map(({ phase, label, tone }) => (
              <span key={phase} className="row">
                <i data-tone={tone} />
                {label} {formatSeconds(seconds[phase])}
                {baseline && <span className="muted">baseline {formatSeconds(baseline[phase])}</span>}
              </span>
            ))}
            <span className="row muted">
              <i data-is-critical />
              Critical path
            </span>
          </div>
        </>
      )}
    </Card>
  );
}

function BreakdownBar({ label, breakdown, maxSeconds }: { label: string; breakdown: Breakdown; maxSeconds: number }) {
  return (
    <>
      <span className="muted">{label}</span>
      <div className="run-bar">
        {PHASES.filter(({ phase }) => breakdown[phase]).map(({ phase, label, tone }) => (
          <i
            key={phase}
            title={`${label}: ${formatSeconds(breakdown[phase])}`}
            data-tone={tone}
            style={{ width: `${(100 * (breakdown[phase] ?? 0)) / maxSeconds}%` }}
          />
        ))}
      </div>
      <span className="muted">{formatSeconds(getTotalSeconds(breakdown))}</span>
    </>
  );
}

function RunForecast({ source, dag_id, run_id }: RunRef) {
  const forecast = useQuery("get", "/api/v1/expected-ends", { params: { query: { source, dag_id, run_id } } }).data
    ?.items[0];
  if (!forecast) return null;
  const { expected_at, earliest_at, latest_at } = forecast;
  if (!expected_at || !earliest_at || !latest_at) {
    const reason = forecast.is_blocked ? "a dependency has failed or is paused" : "there is too little history";
    return <p>The end time cannot be forecast: {reason}.</p>;
  }
  return (
    <p>
      Expected to end <Time at={expected_at} />, at {formatTimeInZone(expected_at)} {formatRelativeDay(expected_at)}{" "}
      <span className="muted">({formatForecastRange(earliest_at, latest_at)})</span>
    </p>
  );
}
