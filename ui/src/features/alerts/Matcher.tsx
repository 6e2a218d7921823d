import type { Schema } from "@/api/client";
import { CheckboxGroup, Field, type FormValues, Tag } from "@/components";
import { ALERT_KINDS } from "../incidents/alertKinds";

type Matcher = Schema["Matcher"];
type AlertKind = NonNullable<Matcher["kinds"]>[number];

const FIELD_LABELS = { sources: "Source", dags: "DAG", tasks: "Task", tags: "Tag", owners: "Owner" } as const;
const FIELD_NAMES = Object.keys(FIELD_LABELS) as (keyof typeof FIELD_LABELS)[];

// Alerts of severity "note" send no notification, so they cannot be routed or silenced.
const ALERT_KIND_LABELS: Record<Exclude<AlertKind, "creep" | "check_warning">, string> = {
  task_failed: "Task failed",
  dag_failed: "DAG failed",
  execution_status: "Execution status",
  auto_paused: "Paused by Airflow",
  unpause_failed: "Unpause failed",
  import_error: "Import error",
  check_failed: "Check failed",
  missed_run: "Missed run",
  freshness: "Freshness",
  overrun: "Running too long",
  stuck_queued: "Stuck in the queue",
  execution_time: "Execution time",
  job_duration: "Job duration",
  queue_time: "Queue time",
  deadline_at_risk: "Deadline at risk",
  deadline_missed: "Deadline missed",
  source_down: "Source down",
  scheduler_down: "Scheduler down",
  queue_stalled: "Queue stalled",
};

export const readMatcher = (values: FormValues): Matcher => ({
  ...Object.fromEntries(FIELD_NAMES.map((name) => [name, values.getList(name)])),
  kinds: values.formData.getAll("kinds") as AlertKind[],
});

export function MatcherFields({ match }: { match?: Matcher }) {
  return (
    <>
      <p className="muted">
        An alert must match every field that you fill in. Separate multiple values with commas. The wildcard * matches
        any text.
      </p>
      <div className="fields">
        {FIELD_NAMES.map((name) => (
          <Field key={name} label={`${FIELD_LABELS[name]}s`}>
            <input name={name} placeholder="Any" defaultValue={match?.[name]?.join(", ")} />
          </Field>
        ))}
      </div>
      <CheckboxGroup
        name="kinds"
        label="Alert kinds (all, if none is selected)"
        options={Object.entries(ALERT_KIND_LABELS)}
        defaultValue={match?.kinds}
      />
    </>
  );
}

export function MatcherTags({ match = {} }: { match?: Matcher }) {
  const kinds = match.kinds?.map(
    (kind) => ALERT_KIND_LABELS[kind as keyof typeof ALERT_KIND_LABELS] ?? ALERT_KINDS[kind].label,
  );
  const conditions = [
    ...FIELD_NAMES.map((name) => [FIELD_LABELS[name], match[name]] as const),
    ["Kind", kinds] as const,
  ];
  const activeConditions = conditions.filter(([, values]) => values?.length);
  if (!activeConditions.length) return "All alerts";
  return (
    <span className="row wrap">
      {activeConditions.map(([label, values]) => (
        <Tag key={label}>
          {label}: {values?.join(", ")}
        </Tag>
      ))}
    </span>
  );
}
