import { keepPreviousData } from "@tanstack/react-query";
import { NO_REFETCH, useQuery } from "@/api/client";
import { buildIncidentUrl, Card, Link, Time } from "@/components";
import { buildTaskMatchUrl } from "./search";

/** The tasks and incident notes that contain `q`. */
export function OtherMatches({ q }: { q: string }) {
  const options = { ...NO_REFETCH, placeholderData: keepPreviousData };
  const { tasks = [], notes = [] } =
    useQuery("get", "/api/v1/errors/search", { params: { query: { q } } }, options).data ?? {};
  if (!tasks.length && !notes.length) return null;
  return (
    <div className="columns">
      {tasks.length > 0 && (
        <Card title="Tasks" flush>
          <div className="list">
            {tasks.map((task) => (
              <Link key={buildTaskMatchUrl(task)} href={buildTaskMatchUrl(task)} className="list-item">
                <span className="grow truncate">
                  {task.dag_id} / <strong>{task.task_id}</strong> <span className="muted small">{task.source}</span>
                </span>
                {task.last_failed_at && (
                  <span className="muted small">
                    Failed <Time at={task.last_failed_at} />
                  </span>
                )}
              </Link>
            ))}
          </div>
        </Card>
      )}
      {notes.length > 0 && (
        <Card title="Incident notes" flush>
          <div className="list">
            {notes.map(({ incident_id, at, actor, text }) => (
              <Link key={`${incident_id} ${at}`} href={buildIncidentUrl(incident_id)} className="list-item">
                <div className="grow">
                  <div className="error-message">{text}</div>
                  <div className="muted small truncate">
                    {actor} · <Time at={at} /> · Incident {incident_id}
                  </div>
                </div>
              </Link>
            ))}
          </div>
        </Card>
      )}
    </div>
  );
}
