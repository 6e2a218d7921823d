import type { Schema } from "@/api/client";
import { buildRunUrl, buildUrl, Card, Link, Time } from "@/components";
import { ChangeList } from "./ChangeList";

export function IncidentChanges({ incident: { what_changed, alerts } }: { incident: Schema["IncidentDetail"] }) {
  if (!what_changed) return null;
  const { dag_id, last_good_run_id, compared_with_at, changes, deploys, later_changes } = what_changed;
  if (!compared_with_at) {
    return (
      <Card title="What changed">
        <p className="muted">Dagwatch knows no earlier successful run of {dag_id} to compare with.</p>
      </Card>
    );
  }
  const source = alerts[0]?.source;
  const time = <Time at={compared_with_at} absolute />;
  const caption =
    source && dag_id && last_good_run_id ? (
      <>
        since the{" "}
        <Link className="link" href={buildRunUrl({ source, dag_id, run_id: last_good_run_id })}>
          last good run
        </Link>
        , {time}
      </>
    ) : (
      <>since {time}</>
    );
  return (
    <Card title="What changed" caption={caption}>
      {!changes.length && (
        <p>
          {what_changed.unchanged.length
            ? "Nothing that Dagwatch can compare has changed."
            : "Dagwatch has nothing to compare for this period."}
        </p>
      )}
      <ChangeList changes={changes} />
      {deploys.map(({ id, at, summary }) => (
        <p key={id} className="break-words">
          <Link className="link" href={buildUrl("/deploy", { id })}>
            Deploy of <Time at={at} absolute />
          </Link>{" "}
          <span className="muted">changed {summary}. Its page lists the incidents that followed it.</span>
        </p>
      ))}
      <UnchangedFindings findings={what_changed.unchanged} />
      <UnknownFindings findings={what_changed.unknown} />
      {later_changes.length > 0 && (
        <section className="change-section stack">
          <h3>Changed after the problem began</h3>
          <ChangeList changes={later_changes} isCollapsed />
        </section>
      )}
    </Card>
  );
}

function UnchangedFindings({ findings }: { findings: Schema["Finding"][] }) {
  if (!findings.length) return null;
  return (
    <section className="change-section">
      <h3>Unchanged</h3>
      <dl className="change-findings">
        {findings.map(({ kind, subject, detail }) => (
          <div key={kind}>
            <dt>{subject}</dt>
            <dd className="muted break-words">{detail}</dd>
          </div>
        ))}
      </dl>
    </section>
  );
}

/** The subjects that are unknown for the same reason share a line. */
function UnknownFindings({ findings }: { findings: Schema["Finding"][] }) {
  if (!findings.length) return null;
  const reasons = [...new Set(findings.map(({ detail }) => detail))];
  const listSubjects = (reason: string) =>
    findings.filter(({ detail }) => detail === reason).map(({ subject }) => subject);
  return (
    <section className="change-section">
      <h3>Not known</h3>
      {reasons.map((reason) => (
        <p key={reason}>
          {listSubjects(reason).join(", ")}: <span className="muted">{reason}</span>
        </p>
      ))}
    </section>
  );
}
