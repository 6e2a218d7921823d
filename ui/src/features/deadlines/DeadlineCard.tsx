import { Pencil, Trash2 } from "lucide-react";
import { type ReactNode, useState } from "react";
import { api, type Schema } from "@/api/client";
import {
  Badge,
  Button,
  buildDagUrl,
  buildRunUrl,
  buildTaskUrl,
  Card,
  FormDialog,
  Link,
  Menu,
  MenuItem,
  NO_TEAMS,
  OwningTeamsContext,
  StateIcon,
} from "@/components";
import { DagPermissions } from "../dag/DagPermissions";
import { DeadlineDialog } from "./DeadlineDialog";
import {
  DEADLINE_STATUSES,
  type Deadline,
  formatDateInZone,
  formatForecastRange,
  formatRelativeDay,
  formatSchedule,
  formatTarget,
  formatTimeInZone,
} from "./format";
import "./deadlines.css";

/** For each stage, its label and the Airflow state whose icon it uses. */
const STAGES: Record<Schema["PathStep"]["stage"], [string, string | null]> = {
  done: ["completed", "success"],
  running: ["running", "running"],
  queued: ["queued", "queued"],
  retrying: ["waiting for a retry", "up_for_retry"],
  waiting: ["pending", null],
  not_started: ["not started", "scheduled"],
  failed: ["failed", "failed"],
  paused: ["paused", "failed"],
  stale: ["read stale data", "failed"],
};

export function DeadlineStatusBadge({ status }: Pick<Deadline, "status">) {
  const { label, ...appearance } = DEADLINE_STATUSES[status];
  return <Badge {...appearance}>{label}</Badge>;
}

function DeadlinePermissions({
  deadline: { source, dag_id, team },
  children,
}: {
  deadline: Deadline;
  children: ReactNode;
}) {
  if (source && dag_id) return <DagPermissions dag={{ source, dag_id }}>{children}</DagPermissions>;
  return <OwningTeamsContext value={team ? [team] : NO_TEAMS}>{children}</OwningTeamsContext>;
}

export function DeadlineCard({ deadline }: { deadline: Deadline }) {
  const { name, due_at, delivered_at, expected_at, earliest_at, latest_at, timezone, path } = deadline;
  const [dialog, setDialog] = useState<"edit" | "remove">();
  const closeDialog = () => setDialog(undefined);
  return (
    <Card>
      <div className="row">
        <h2 className="deadline-name">{name}</h2>
        <DeadlineStatusBadge status={deadline.status} />
        <span className="grow" />
        <DeadlinePermissions deadline={deadline}>
          <Menu>
            <MenuItem icon={Pencil} permission="can_admin" onClick={() => setDialog("edit")}>
              Edit
            </MenuItem>
            <MenuItem icon={Trash2} variant="danger" permission="can_admin" onClick={() => setDialog("remove")}>
              Remove
            </MenuItem>
          </Menu>
        </DeadlinePermissions>
      </div>
      <p className="deadline-summary">{deadline.summary}</p>
      <div className="deadline-stats">
        <DeadlineStat
          label="Due"
          value={formatTimeInZone(due_at, timezone)}
          caption={formatRelativeDay(due_at, timezone)}
        />
        <DeadlineStat
          label={delivered_at ? "Completed" : "Expected"}
          value={expected_at ? formatTimeInZone(expected_at, timezone) : "Unknown"}
          caption={
            expected_at &&
            `${formatRelativeDay(expected_at, timezone)}${earliest_at && latest_at ? `, ${formatForecastRange(earliest_at, latest_at, timezone)}` : ""}`
          }
        />
        {deadline.records.map(({ days, met, missed, forecasts, forecasts_held }) => (
          <DeadlineStat
            key={days}
            label={`Met, last ${days} days`}
            value={met + missed ? `${met} of ${met + missed}` : "No history"}
            caption={forecasts > 0 && `${forecasts_held} of ${forecasts} within the forecast range`}
          />
        ))}
      </div>
      {path.length > 0 && <DeadlinePath deadline={deadline} />}
      <div className="row wrap">
        <span className="muted small grow deadline-summary">
          {formatTarget(deadline)}, {formatSchedule(deadline)}
        </span>
        <RecentOccurrences deadline={deadline} />
      </div>
      {dialog === "edit" && <DeadlineDialog deadline={deadline} onClose={closeDialog} />}
      {dialog === "remove" && (
        <FormDialog
          title={`Remove ${name}?`}
          submitLabel="Remove"
          variant="danger"
          onClose={closeDialog}
          onSubmit={() => api.DELETE("/api/v1/deadlines", { params: { query: { name } } })}
        >
          <p>Its history is also deleted.</p>
        </FormDialog>
      )}
    </Card>
  );
}

function DeadlineStat({ label, value, caption }: { label: string; value: string; caption?: string | false | null }) {
  return (
    <div>
      <span className="muted small">{label}</span>
      <strong>{value}</strong>
      <span className="muted small">{caption}</span>
    </div>
  );
}

function buildStepUrl({ source, dag_id, run_id, task_id }: Schema["PathStep"]) {
  if (!run_id) return buildDagUrl({ source, dag_id }, task_id ? { tab: "graph", task_id } : {});
  return task_id ? buildTaskUrl({ source, dag_id, run_id, task_id }) : buildRunUrl({ source, dag_id, run_id });
}

/** While collapsed, shows only the current step, the bottleneck and the last step of each DAG. */
function DeadlinePath({ deadline: { path, timezone } }: { deadline: Deadline }) {
  const [isExpanded, setExpanded] = useState(false);
  const currentStep = path.find((step) => step.stage !== "done");
  const visibleSteps = path.filter(
    (step, index) => isExpanded || step === currentStep || step.is_deciding || step.dag_id !== path[index + 1]?.dag_id,
  );
  return (
    <div className="row wrap">
      <ol className="deadline-path" aria-label="Critical path">
        {visibleSteps.map((step) => (
          <PathStep key={path.indexOf(step)} step={step} timezone={timezone} />
        ))}
      </ol>
      {visibleSteps.length < path.length && (
        <Button onClick={() => setExpanded(true)}>Show all {path.length} steps</Button>
      )}
    </div>
  );
}

function PathStep({ step, timezone }: { step: Schema["PathStep"]; timezone: string }) {
  const [stageLabel, state] = STAGES[step.stage];
  const timePrefix = step.stage === "done" ? "" : step.stage === "not_started" ? ", starts" : ", ends";
  return (
    <li>
      <Link href={step.is_visible ? buildStepUrl(step) : "/deadlines"} data-is-bottleneck={step.is_deciding}>
        <span className="row">
          <StateIcon state={state} />
          <span className="truncate">{step.task_id ?? step.dag_id}</span>
          {step.is_deciding && <Badge tone="accent">Bottleneck</Badge>}
        </span>
        <span className="muted small truncate">
          {step.task_id && `${step.dag_id}, `}
          {stageLabel}
          {step.expected_at && `${timePrefix} ${formatTimeInZone(step.expected_at, timezone)}`}
        </span>
      </Link>
    </li>
  );
}

function RecentOccurrences({ deadline: { recent, timezone } }: { deadline: Deadline }) {
  return (
    <div className="deadline-recent">
      {recent.map(({ due_at, status, delivered_at }) => {
        const completionText = delivered_at ? `, completed at ${formatTimeInZone(delivered_at, timezone)}` : "";
        const title = `${formatDateInZone(due_at, timezone)}: ${DEADLINE_STATUSES[status].label.toLowerCase()}${completionText}`;
        return (
          <i key={due_at} role="img" aria-label={title} title={title} data-tone={DEADLINE_STATUSES[status].tone} />
        );
      })}
    </div>
  );
}
