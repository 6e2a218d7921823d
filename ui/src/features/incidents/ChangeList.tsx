import type { Schema } from "@/api/client";
import { Badge, Time } from "@/components";
import { Code } from "@/components/Code";

type Change = Schema["ChangeView"];

const KIND_LABELS: Record<Change["kind"], string> = {
  dag_file: "DAG file",
  module: "Module",
  conf: "Run",
  airflow: "Package",
  provider: "Package",
  bundle_version: "Bundle",
  dag_version: "DAG",
};
const EXPANDED_DIFF_COUNT = 3;

export function ChangeList({ changes, isCollapsed }: { changes: Change[]; isCollapsed?: boolean }) {
  return changes.map((change, index) => {
    const { kind, name, label, diff } = change;
    const key = `${kind} ${name} ${label}`;
    return diff ? (
      <details key={key} className="change" open={!isCollapsed && index < EXPANDED_DIFF_COUNT}>
        <summary>
          <ChangeHeading change={change} />
        </summary>
        {name && <p className="muted small mono break-words">{name}</p>}
        <Code text={diff} language="diff" />
      </details>
    ) : (
      <div key={key} className="change" title={name || undefined}>
        <ChangeHeading change={change} />
        {change.is_restricted && (
          <p className="muted">The diff is hidden, because other teams' DAGs use this file too.</p>
        )}
      </div>
    );
  });
}

function ChangeHeading({ change: { kind, label, at, is_uncertain } }: { change: Change }) {
  return (
    <span className="change-heading">
      <Badge>{KIND_LABELS[kind]}</Badge>
      <strong className="break-words">{label}</strong>
      {is_uncertain && (
        <Badge tone="warning" title="Dagwatch first saw this change after the problem began. It may be a later edit.">
          Seen afterwards
        </Badge>
      )}
      {kind !== "conf" && (
        <span className="muted small">
          <Time at={at} absolute />
        </span>
      )}
    </span>
  );
}
