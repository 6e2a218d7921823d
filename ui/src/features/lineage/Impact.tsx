import { Download } from "lucide-react";
import { NO_REFETCH, useQuery } from "@/api/client";
import {
  basePath,
  buildUrl,
  Card,
  EmptyState,
  formatCount,
  Notice,
  QueryBoundary,
  Table,
  useSelectedTeam,
} from "@/components";
import { buildNodeUrl, getNodeLocation, NodeName, type NodeSelector } from "./nodes";

const MAX_ROWS = 1000;

export function Impact({ start }: { start: NodeSelector }) {
  const impact = useQuery(
    "get",
    "/api/v1/lineage/impact",
    { params: { query: { ...start, limit: MAX_ROWS } } },
    NO_REFETCH,
  );
  const team = useSelectedTeam();
  return (
    <QueryBoundary query={impact}>
      {({ items, coverage, truncated }) => (
        <>
          <Notice tone={coverage.tasks_without_lineage ? "warning" : "neutral"} title="Coverage">
            {coverage.summary}{" "}
            {coverage.all_tasks_without_lineage > 0 &&
              "The datasets that those tasks read or write are not in this list."}
          </Notice>
          <Card
            flush
            title="Downstream"
            caption={
              truncated
                ? `The nearest ${formatCount(items.length, "node")}. Export the CSV for the full list.`
                : formatCount(items.length, "node")
            }
            actions={
              <a
                className="button"
                href={basePath + buildUrl("/api/v1/lineage/impact.csv", { ...start, team })}
                download
              >
                <Download />
                Export CSV
              </a>
            }
          >
            <Table
              rows={items}
              getRowKey={(item) => item.id}
              getRowUrl={(item) => (item.hidden_teams ? undefined : buildNodeUrl(item))}
              columns={[
                { title: "Name", renderCell: (item) => <NodeName node={item} /> },
                { title: "Namespace or source", renderCell: getNodeLocation, hideOnMobile: true },
                { title: "Owners", renderCell: (item) => item.owners.join(", ") },
                { title: "Via", renderCell: (item) => item.via, hideOnMobile: true },
                { title: "Depth", renderCell: (item) => item.depth, isNumeric: true },
              ]}
              emptyState={<EmptyState title="No known downstream dependencies" />}
            />
          </Card>
        </>
      )}
    </QueryBoundary>
  );
}
