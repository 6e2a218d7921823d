import { Box, Cog, type LucideIcon, Table2, Workflow } from "lucide-react";
import type { Schema } from "@/api/client";
import { buildDagUrl, buildUrl, Link, type Params, Tag } from "@/components";
import "./lineage.css";

export type LineageNode = Schema["LineageNode"];
/** The query parameters that identify a node, in both UI URLs and API requests. */
export type NodeSelector = Partial<Record<"node" | "namespace" | "name" | "source" | "dag_id" | "task_id", string>>;

export const NODE_KINDS: Record<LineageNode["kind"], { label: string; icon: LucideIcon }> = {
  dag: { label: "DAG", icon: Workflow },
  task: { label: "Task", icon: Box },
  job: { label: "Job", icon: Cog },
  dataset: { label: "Dataset", icon: Table2 },
};

const ORIGIN_LABELS: Record<string, string> = {
  structure: "DAG structure",
  declared: "Inlets and outlets",
  asset: "Airflow assets",
  operator: "Operator arguments",
  code: "Source code",
  openlineage: "OpenLineage",
  odd: "ODD",
  sql: "Executed SQL",
  query_tag: "Query history",
};

/** For each edge kind, the verb in "<source> <verb> <target>". */
export const EDGE_VERBS: Record<string, string> = {
  dependency: "runs before",
  trigger: "triggers",
  sensor: "is awaited by",
  marker: "clears",
  schedule: "schedules",
  read: "is read by",
  write: "writes",
  parent: "runs",
};

export const getNodeSelector = ({ node, namespace, name, source, dag_id, task_id }: NodeSelector): NodeSelector => ({
  node,
  namespace,
  name,
  source,
  dag_id,
  task_id,
});

export function buildLineageUrl(
  { id, kind, namespace, name, source, dag_id, task_id }: LineageNode,
  extraParams?: Params,
) {
  const start = kind === "job" ? { node: id } : kind === "dataset" ? { namespace, name } : { source, dag_id, task_id };
  return buildUrl("/lineage", { ...start, ...extraParams });
}

/** Returns the URL of the node's detail page. */
export function buildNodeUrl(node: LineageNode) {
  const { kind, namespace, name, source, dag_id } = node;
  if (kind === "dataset") return buildUrl("/dataset", { namespace, name });
  return kind === "dag" && source && dag_id
    ? buildDagUrl({ source, dag_id }, { tab: "lineage" })
    : buildLineageUrl(node);
}

export const getNodeLocation = (node: LineageNode) => node.namespace ?? node.source ?? "";

export function NodeName({ node }: { node: LineageNode }) {
  const { icon: Icon, label } = NODE_KINDS[node.kind];
  return (
    <span
      className="lineage-name"
      title={node.hidden_teams ? undefined : `${label} ${node.name} in ${getNodeLocation(node)}`}
    >
      <Icon aria-label={label} />
      <span className="truncate">{node.name}</span>
    </span>
  );
}

export function NodeLink({ node }: { node: LineageNode }) {
  if (node.hidden_teams) return <NodeName node={node} />;
  return (
    <Link href={buildNodeUrl(node)} className="link lineage-link">
      <NodeName node={node} />
    </Link>
  );
}

export function OriginTags({ origins }: { origins: string[] }) {
  return (
    <span className="row">
      {origins.map((origin) => (
        <Tag key={origin}>{ORIGIN_LABELS[origin] ?? origin}</Tag>
      ))}
    </span>
  );
}
