import { BellOff, ChartSpline, GraduationCap } from "lucide-react";
import { type Schema, useQuery } from "@/api/client";
import {
  Badge,
  buildRunUrl,
  buildTaskUrl,
  Card,
  type DagRef,
  EmptyState,
  formatBytes,
  formatCount,
  formatDuration,
  navigateTo,
  QueryBoundary,
  setParams,
  useParams,
} from "@/components";
import { BYTE_STEPS, Chart, DURATION_STEPS } from "@/components/Chart";
import { useTasks } from "../dag/queries";
import { TaskPicker } from "./TaskPicker";
import "./metrics.css";

const UNITS = {
  ms: { formatValue: formatDuration, tickSteps: DURATION_STEPS },
  bytes: { formatValue: formatBytes, tickSteps: BYTE_STEPS },
  ratio: { formatValue: (value: number) => (value < 1 ? "Failed" : "Success"), tickSteps: [1] },
};

export default function MetricsTab(dag: DagRef) {
  const tasks = useTasks(dag).data?.items ?? [];
  const task_id = useParams().task_id ?? tasks[0]?.task_id;
  return (
    <>
      <div className="row wrap">
        <h2 className="grow">Runs</h2>
        <span className="row muted small">
          <i className="legend-range" /> Expected range
        </span>
        <span className="row muted small">
          <i className="legend-breach" /> Out of range
        </span>
      </div>
      <MetricCharts dag={dag} />
      {task_id && (
        <>
          <div className="row metrics-task">
            <h2>Task</h2>
            <TaskPicker tasks={tasks} value={task_id} onChange={(id) => setParams({ task_id: id })} />
          </div>
          <MetricCharts dag={dag} task_id={task_id} />
        </>
      )}
    </>
  );
}

type MetricTarget = { dag: DagRef; task_id?: string };

function MetricCharts({ dag, task_id }: MetricTarget) {
  const metrics = useQuery(
    "get",
    "/api/v1/metrics",
    { params: { query: { ...dag, task_id } } },
    { refetchInterval: 15_000 },
  );
  return (
    <QueryBoundary query={metrics}>
      {({ items, flaky_runs, simulated_runs, runs }) => (
        <>
          <div className="metrics">
            {items.map((series) => (
              <MetricCard key={series.metric} series={series} dag={dag} task_id={task_id} />
            ))}
          </div>
          <p className="muted">
            {simulated_runs > 0 && `${simulated_runs} of the last ${formatCount(runs, "run")} are simulated history. `}
            {flaky_runs > 0 && `${flaky_runs} of the last ${formatCount(runs, "run")} succeeded only on a retry.`}
          </p>
        </>
      )}
    </QueryBoundary>
  );
}

function MetricCard({ series, dag, task_id }: MetricTarget & { series: Schema["Series"] }) {
  const { label, unit, is_on, learning, open_gap } = series;
  const points: (Schema["OpenGap"] | Schema["Point"])[] = [...series.points, ...(open_gap ? [open_gap] : [])];
  const latest = points.at(-1);
  const badges = (
    <>
      {learning && (
        <Badge tone="accent" icon={GraduationCap} title="There are too few samples to compute the expected range">
          Learning: {learning.have} of {learning.need} samples
        </Badge>
      )}
      {!is_on && unit !== "bytes" && <Badge icon={BellOff}>Alerts disabled</Badge>}
    </>
  );
  return (
    <Card title={label} caption={latest && UNITS[unit].formatValue(latest.value)} actions={badges}>
      {latest ? (
        <>
          <Chart
            label={label}
            points={points.map((point) => ({
              ...point,
              isMarked: point.is_breach,
              ...(unit === "ratio" && { high: null }),
            }))}
            {...UNITS[unit]}
            height={170}
            describePoint={(point) => point.reason}
            onPointClick={(point) => {
              if (!("run_id" in point)) return;
              const run = { ...dag, run_id: point.run_id };
              navigateTo(task_id ? buildTaskUrl({ ...run, task_id }) : buildRunUrl(run));
            }}
          />
          {(open_gap || (latest.is_breach && unit !== "ratio")) && (
            <p
              className="tone-text small"
              data-tone={latest.is_breach ? "danger" : open_gap?.is_unknown ? "warning" : "neutral"}
            >
              {latest.reason}
            </p>
          )}
        </>
      ) : (
        <EmptyState icon={ChartSpline} title="No data yet" />
      )}
    </Card>
  );
}
