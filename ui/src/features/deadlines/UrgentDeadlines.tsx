import { useQuery } from "@/api/client";
import { buildUrl, Card, Link } from "@/components";
import { DeadlineStatusBadge } from "./DeadlineCard";
import { compareByUrgency, formatRelativeDay, formatTimeInZone } from "./format";

const MAX_ROWS = 5;

export default function UrgentDeadlines() {
  const items = useQuery("get", "/api/v1/deadlines").data?.items ?? [];
  if (!items.length) return null;
  return (
    <Card title="Deadlines" caption={items.length > MAX_ROWS && `The ${MAX_ROWS} most urgent of ${items.length}`} flush>
      <div className="list">
        {[...items]
          .sort(compareByUrgency)
          .slice(0, MAX_ROWS)
          .map(({ name, status, summary, due_at, timezone }) => (
            <Link key={name} href={buildUrl("/deadlines", { q: name })} className="list-item" title={summary} data-row>
              <strong className="grow truncate">{name}</strong>
              <span className="muted desktop-only">
                {formatRelativeDay(due_at, timezone)} {formatTimeInZone(due_at, timezone)}
              </span>
              <DeadlineStatusBadge status={status} />
            </Link>
          ))}
      </div>
    </Card>
  );
}
