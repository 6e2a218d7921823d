import type { Schema } from "@/api/client";
import { Badge, buildIncidentUrl, Card, formatDuration, Link, Time } from "@/components";

export function IncidentHistory({ incident: { similar } }: { incident: Schema["IncidentDetail"] }) {
  if (!similar.length) return null;
  return (
    <Card title="Earlier incidents with this cause" caption={similar.length} flush>
      <div className="list">
        {similar.map(({ id, opened_at, duration_ms, is_fixed_by_rerun, resolution, notes }) => (
          <Link key={id} href={buildIncidentUrl(id)} className="list-item incident" data-row>
            <div className="grow">
              <div className="row wrap">
                <strong>
                  <Time at={opened_at} absolute />
                </strong>
                <span className="muted grow">lasted {formatDuration(duration_ms)}</span>
                {is_fixed_by_rerun ? (
                  <Badge tone="success">Fixed by a rerun</Badge>
                ) : (
                  <span className="break-words">{resolution}</span>
                )}
              </div>
              {notes.length > 0 && <div className="muted incident-notes">{notes.join("\n")}</div>}
            </div>
          </Link>
        ))}
      </div>
    </Card>
  );
}
