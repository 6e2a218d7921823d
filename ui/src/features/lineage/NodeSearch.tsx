import { keepPreviousData } from "@tanstack/react-query";
import { Network } from "lucide-react";
import { PAGINATION_OPTIONS, useInfiniteQuery } from "@/api/client";
import {
  Card,
  EmptyState,
  LinkButton,
  Page,
  PagedTable,
  SearchFilter,
  SegmentedControl,
  setParams,
  useParams,
  useSession,
} from "@/components";
import { buildLineageUrl, getNodeLocation, type LineageNode, NODE_KINDS, NodeName } from "./nodes";
import UnresolvedDependencies from "./UnresolvedDependencies";

export function NodeSearch() {
  const { q, kind } = useParams();
  const seesAllPipelines = useSession().permissions.length > 0;
  const query = { q, kind: kind as LineageNode["kind"] | undefined };
  const results = useInfiniteQuery(
    "get",
    "/api/v1/lineage/search",
    { params: { query } },
    { ...PAGINATION_OPTIONS, placeholderData: keepPreviousData, refetchInterval: 30_000 },
  );
  return (
    <Page
      title="Lineage"
      description="Select a dataset, DAG, task or job to see its upstream and downstream lineage."
      actions={seesAllPipelines && <LinkButton to="/lineage/aliases">Aliases</LinkButton>}
    >
      <UnresolvedDependencies />
      <div className="row wrap">
        <SearchFilter label="Search lineage" />
        <SegmentedControl
          label="Kind"
          value={kind ?? ""}
          options={[
            ["", "All"],
            ["dataset", "Datasets"],
            ["dag", "DAGs"],
            ["task", "Tasks"],
            ["job", "Jobs"],
          ]}
          onChange={(kind) => setParams({ kind })}
        />
      </div>
      <Card flush>
        <PagedTable
          query={results}
          getRowKey={(node) => node.id}
          getRowUrl={(node) => buildLineageUrl(node)}
          columns={[
            { title: "Name", renderCell: (node) => <NodeName node={node} /> },
            { title: "Kind", renderCell: (node) => NODE_KINDS[node.kind].label },
            { title: "Namespace or source", renderCell: getNodeLocation, hideOnMobile: true },
          ]}
          emptyState={
            <EmptyState icon={Network} title={q ? "No matching nodes" : "No lineage yet"}>
              {q
                ? "Search for part of the name or namespace."
                : "DAGs appear once a source is connected. Datasets come from assets, inlets and outlets, executed SQL and OpenLineage."}
            </EmptyState>
          }
        />
      </Card>
    </Page>
  );
}
