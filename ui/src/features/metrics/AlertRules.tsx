import { type Schema, useQuery } from "@/api/client";
import {
  buildDagUrl,
  buildUrl,
  Card,
  formatCount,
  Link,
  Page,
  QueryBoundary,
  SelectFilter,
  useParams,
} from "@/components";
import { RuleForm } from "./RuleForm";

type Scope = Omit<Schema["ScopeSettings"], "metrics">;

function formatScope({ source, tag, dag_id, task_id }: Scope): string {
  const subject = task_id ? `${task_id} in ${dag_id}` : (dag_id ?? "All DAGs");
  return [subject, tag && `tagged ${tag}`, source && `on ${source}`].filter(Boolean).join(" ");
}

function buildScopeUrl({ source, tag, dag_id, task_id }: Scope): string {
  return source && dag_id
    ? buildDagUrl({ source, dag_id }, { tab: "settings", task_id })
    : buildUrl("/alert-rules", { source, tag, dag_id, task_id });
}

export default function AlertRules() {
  const { source, tag, dag_id, task_id } = useParams();
  const scope = { source, tag, dag_id, task_id };
  const { sources = [], tags = [] } = useQuery("get", "/api/v1/dag-facets").data ?? {};
  const overrides = useQuery("get", "/api/v1/metric-settings/all");
  return (
    <Page
      title="Alert rules"
      description="The most specific scope takes precedence. To configure one DAG or task, use the DAG's Settings tab."
    >
      <div className="with-aside">
        <Card
          title={formatScope(scope)}
          actions={
            <>
              <SelectFilter name="source" label="Source" options={sources} />
              <SelectFilter name="tag" label="Tag" options={tags} />
            </>
          }
        >
          <RuleForm scope={scope} />
        </Card>
        <Card title="Overrides" flush>
          <QueryBoundary query={overrides}>
            {({ items }) => (
              <div className="list">
                {!items.length && <p className="list-item muted">No overrides.</p>}
                {items.map((item) => (
                  <Link
                    key={buildScopeUrl(item)}
                    href={buildScopeUrl(item)}
                    className="list-item"
                    title={formatScope(item)}
                    data-row
                  >
                    <span className="grow truncate">{formatScope(item)}</span>
                    <span className="muted small">{formatCount(Object.keys(item.metrics ?? {}).length, "rule")}</span>
                  </Link>
                ))}
              </div>
            )}
          </QueryBoundary>
        </Card>
      </div>
    </Page>
  );
}
