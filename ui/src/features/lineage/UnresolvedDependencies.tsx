import { useQuery } from "@/api/client";
import { type DagRef, Notice } from "@/components";
import { NodeLink } from "./nodes";

const DEPENDENCY_VERBS: Record<string, string> = { trigger: "triggers", sensor: "waits for", marker: "clears" };

/** Lists the unresolved cross-DAG dependencies of one DAG, or of all DAGs if `dag_id` is undefined. */
export default function UnresolvedDependencies({ source, dag_id }: Partial<DagRef>) {
  const query = { source, dag_id, limit: 10 };
  const { data } = useQuery("get", "/api/v1/lineage/broken-links", { params: { query } }, { refetchInterval: 30_000 });
  if (!data?.items.length) return null;
  return (
    <Notice tone="warning" title="Unresolved cross-DAG dependencies">
      {data.items.map(({ task, kind, target, problem }) => (
        <div key={task.id + kind + target.id} className="lineage-dependency">
          <NodeLink node={task} /> {DEPENDENCY_VERBS[kind]} <strong>{target.name}</strong>,{" "}
          {problem === "missing" ? "which does not exist" : target.task_id ? "whose DAG is paused" : "which is paused"}.
        </div>
      ))}
      {data.next && (
        <span className="muted">This list is truncated. Each DAG’s page lists its own unresolved dependencies.</span>
      )}
    </Notice>
  );
}
