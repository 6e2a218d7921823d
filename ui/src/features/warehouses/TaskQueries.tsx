import { TriangleAlert } from "lucide-react";
import { PAGINATION_OPTIONS, type Schema, useInfiniteQuery } from "@/api/client";
import { Badge, buildUrl, Card, DescriptionList, getItems, Link, ShowMoreButton, Time } from "@/components";
import { Code } from "@/components/Code";
import "./warehouses.css";

const ORIGIN_LABELS: Record<string, string> = { sql: "Airflow", query_tag: "query history" };

type Props = { source: string; dag_id: string; task_id: string; run_id: string };

export default function TaskQueries({ source, dag_id, task_id, run_id }: Props) {
  const query = { source, dag_id, task_id, limit: 20 };
  const queries = useInfiniteQuery("get", "/api/v1/task-queries", { params: { query } }, PAGINATION_OPTIONS);
  const items = getItems(queries.data);
  if (!items.length) return null;
  return (
    <Card title="Queries" caption="From this task's recent runs, with literals replaced by ?" flush>
      {items.map((item) => (
        <div key={item.digest} className="query stack tight">
          <Code text={item.sql} language="sql" />
          {item.error && (
            <div>
              <Badge tone="warning" icon={TriangleAlert}>
                Unparsed
              </Badge>{" "}
              {item.error}
            </div>
          )}
          <DescriptionList
            inline
            items={{
              Reads: renderTableLinks(item.reads),
              Writes: renderTableLinks(item.writes),
              "Last run": item.run_id === run_id ? "this run" : <Time at={item.last_seen_at} />,
              Origins: item.origins.map((origin) => ORIGIN_LABELS[origin]).join(" and "),
            }}
          />
        </div>
      ))}
      <ShowMoreButton query={queries} />
    </Card>
  );
}

function renderTableLinks(tables: Schema["QueryTable"][]) {
  if (!tables.length) return undefined;
  return (
    <span className="row wrap">
      {tables.map((table) => (
        <Link key={table.name} className="link" href={buildUrl("/dataset", table)} title={table.namespace}>
          {table.name}
        </Link>
      ))}
    </span>
  );
}
