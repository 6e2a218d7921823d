import { PAGINATION_OPTIONS, useInfiniteQuery } from "@/api/client";
import { Badge, Card, EmptyState, PagedTable, Time, toSentenceCase } from "@/components";
import { EDGE_VERBS, NodeLink, type NodeSelector, OriginTags } from "./nodes";

export function EdgeChanges({ start }: { start: NodeSelector }) {
  const changes = useInfiniteQuery("get", "/api/v1/lineage/changes", { params: { query: start } }, PAGINATION_OPTIONS);
  return (
    <Card flush>
      <PagedTable
        query={changes}
        getRowKey={(change) => JSON.stringify(change)}
        columns={[
          {
            title: "Change",
            renderCell: ({ change }) => (
              <Badge tone={change === "added" ? "success" : "neutral"}>{toSentenceCase(change)}</Badge>
            ),
          },
          {
            title: "Edge",
            isFlexible: true,
            renderCell: ({ before: source, kind, after: target }) => (
              <span className="row wrap">
                <NodeLink node={source} />
                <span className="muted">{EDGE_VERBS[kind]}</span>
                <NodeLink node={target} />
              </span>
            ),
          },
          { title: "Origin", renderCell: ({ origin }) => <OriginTags origins={[origin]} />, hideOnMobile: true },
          { title: "Time", renderCell: ({ at }) => <Time at={at} /> },
        ]}
        emptyState={<EmptyState title="No edges have been added or retired yet" />}
      />
    </Card>
  );
}
