import { Network } from "lucide-react";
import { type Schema, useQuery } from "@/api/client";
import {
  Badge,
  Card,
  DescriptionList,
  EmptyState,
  formatBytes,
  formatCount,
  LinkButton,
  Page,
  QueryBoundary,
  Table,
  Time,
  useParams,
} from "@/components";
import { DatasetColumns } from "./DatasetColumns";
import { NodeAlerts } from "./NodePanel";
import { buildLineageUrl, buildNodeUrl, getNodeSelector, NodeLink, NodeName, OriginTags } from "./nodes";

export default function DatasetPage() {
  const start = getNodeSelector(useParams());
  const dataset = useQuery("get", "/api/v1/lineage/dataset", { params: { query: start } });
  const node = dataset.data?.node;
  return (
    <Page
      title={node?.name ?? start.name ?? "Dataset"}
      breadcrumbs={[["Lineage", "/lineage"]]}
      description={dataset.data?.description}
      actions={
        node && (
          <>
            <LinkButton to={buildLineageUrl(node, { view: "impact" })}>Impact</LinkButton>
            <LinkButton to={buildLineageUrl(node)} icon={Network} variant="primary">
              Show in graph
            </LinkButton>
          </>
        )
      }
    >
      <QueryBoundary query={dataset}>{(dataset) => <DatasetView dataset={dataset} />}</QueryBoundary>
    </Page>
  );
}

function DatasetView({ dataset }: { dataset: Schema["DatasetDetail"] }) {
  const { node, last_write, aliases, columns } = dataset;
  return (
    <>
      <NodeAlerts alerts={dataset.alerts} />
      <div className="with-aside">
        <div className="stack">
          <AccessorTable
            title="Writers"
            accessors={dataset.writers}
            total={dataset.writer_count}
            emptyTitle="No known task or job writes this dataset"
          />
          <AccessorTable
            title="Readers"
            accessors={dataset.readers}
            total={dataset.reader_count}
            emptyTitle="No known task or job reads this dataset"
          />
          <Card flush title="Columns" caption={columns.length > 0 && "Select a column to show its lineage"}>
            {columns.length ? (
              <DatasetColumns node={node.id} columns={columns} />
            ) : (
              <EmptyState title="No schema has been reported">
                Columns come from OpenLineage and from executed SQL.
              </EmptyState>
            )}
          </Card>
        </div>
        <Card title="Details">
          <DescriptionList
            items={{
              Namespace: node.namespace,
              Owners: dataset.owners.join(", "),
              "Last write": <Time at={last_write?.at} />,
              "Written by": last_write ? <NodeLink node={last_write.by} /> : undefined,
              "Rows written": last_write?.rows?.toLocaleString(),
              "Size written": last_write?.bytes != null && formatBytes(last_write.bytes),
              Aliases:
                aliases.length > 0 &&
                aliases.map(({ id, namespace, name }) => <p key={id}>{`${namespace} ${name}`}</p>),
            }}
          />
        </Card>
      </div>
    </>
  );
}

type AccessorTableProps = { title: string; accessors: Schema["DatasetAccessor"][]; total: number; emptyTitle: string };

function AccessorTable({ title, accessors, total, emptyTitle }: AccessorTableProps) {
  return (
    <Card
      flush
      title={title}
      caption={total > accessors.length && `The latest ${accessors.length} of ${formatCount(total, "node")}`}
    >
      <Table
        rows={accessors}
        getRowKey={(accessor) => accessor.node.id}
        getRowUrl={({ node }) => (node.hidden_teams ? undefined : buildNodeUrl(node))}
        columns={[
          { title: "Name", renderCell: (accessor) => <NodeName node={accessor.node} /> },
          {
            title: "Origins",
            renderCell: (accessor) => <OriginTags origins={accessor.origins} />,
            hideOnMobile: true,
          },
          {
            title: "Last seen",
            renderCell: (accessor) => (
              <span className="row">
                <Time at={accessor.last_seen_at} />
                {accessor.is_fading && <Badge tone="warning">Stale</Badge>}
              </span>
            ),
          },
        ]}
        emptyState={<EmptyState title={emptyTitle} />}
      />
    </Card>
  );
}
