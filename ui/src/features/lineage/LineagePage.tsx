import { Search } from "lucide-react";
import { NO_REFETCH, useQuery } from "@/api/client";
import { buildDagUrl, LinkButton, Page, useParams } from "@/components";
import { LineageViews } from "./LineageViews";
import { NodeSearch } from "./NodeSearch";
import { buildNodeUrl, getNodeLocation, getNodeSelector, NODE_KINDS, type NodeSelector } from "./nodes";

export default function LineagePage() {
  const start = getNodeSelector(useParams());
  return Object.values(start).some(Boolean) ? (
    <NodeLineage key={JSON.stringify(start)} start={start} />
  ) : (
    <NodeSearch />
  );
}

function NodeLineage({ start }: { start: NodeSelector }) {
  const { data } = useQuery(
    "get",
    "/api/v1/lineage/graph",
    { params: { query: { ...start, depth: 0, limit: 1 } } },
    NO_REFETCH,
  );
  const node = data?.nodes[0];
  return (
    <Page
      fullHeight
      title={node?.name ?? start.name ?? start.task_id ?? start.dag_id ?? "Lineage"}
      breadcrumbs={[["Lineage", "/lineage"]]}
      description={node && `${NODE_KINDS[node.kind].label} in ${getNodeLocation(node)}`}
      actions={
        <>
          {node?.kind === "dataset" && <LinkButton to={buildNodeUrl(node)}>Open dataset</LinkButton>}
          {node?.source && node.dag_id && (
            <LinkButton to={buildDagUrl({ source: node.source, dag_id: node.dag_id })}>Open DAG</LinkButton>
          )}
          <LinkButton to="/lineage" icon={Search}>
            Search
          </LinkButton>
        </>
      }
    >
      <LineageViews start={start} />
    </Page>
  );
}
