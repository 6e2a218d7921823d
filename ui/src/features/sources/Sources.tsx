import { Plus, Server } from "lucide-react";
import { PAGINATION_OPTIONS, useInfiniteQuery } from "@/api/client";
import {
  Badge,
  Button,
  buildSourceUrl,
  Card,
  EmptyState,
  EmptyValue,
  formatCount,
  Page,
  PagedTable,
  setParams,
  Time,
  toMs,
  useParams,
} from "@/components";
import { SourceDialog } from "./SourceDialog";
import { INGESTION_METHOD_LABELS, SyncBadge } from "./SyncBadge";
import "./sources.css";

export default function Sources() {
  const sources = useInfiniteQuery("get", "/api/v1/sources", {}, PAGINATION_OPTIONS);
  const { add } = useParams();
  return (
    <Page
      title="Sources"
      description="A source is an Airflow instance that Dagwatch monitors."
      actions={
        <Button variant="primary" icon={Plus} permission="can_admin" onClick={() => setParams({ add: 1 })}>
          Add source
        </Button>
      }
    >
      <Card flush>
        <PagedTable
          query={sources}
          getRowKey={(source) => source.name}
          getRowUrl={(source) => buildSourceUrl(source.name)}
          emptyState={
            <EmptyState icon={Server} title="No sources yet">
              Add an Airflow instance by its URL, or install the plugin to push its events.
            </EmptyState>
          }
          columns={[
            {
              title: "Source",
              renderCell: ({ name, url }) => (
                <>
                  <strong>{name}</strong>
                  <div className="muted small truncate">{url}</div>
                </>
              ),
            },
            {
              title: "Status",
              renderCell: (source) => (
                <span className="row wrap">
                  <SyncBadge source={source} />
                  {source.dead_letters.count > 0 && (
                    <Badge tone="danger">{formatCount(source.dead_letters.count, "dead letter")}</Badge>
                  )}
                </span>
              ),
            },
            {
              title: "Airflow version",
              hideOnMobile: true,
              renderCell: (source) => source.airflow_version ?? <EmptyValue />,
            },
            {
              title: "DAGs",
              hideOnMobile: true,
              isNumeric: true,
              renderCell: (source) => source.dag_count.toLocaleString(),
            },
            {
              title: "Ingestion methods",
              hideOnMobile: true,
              renderCell: ({ ways: methods }) =>
                methods.map(({ way: method }) => INGESTION_METHOD_LABELS[method]).join(", ") || <EmptyValue />,
            },
            {
              title: "Last received",
              hideOnMobile: true,
              renderCell: ({ ways: methods }) => (
                <Time at={methods.map((method) => method.last_heard_at).sort((a, b) => toMs(b) - toMs(a))[0]} />
              ),
            },
          ]}
        />
      </Card>
      {add && <SourceDialog onClose={() => setParams({ add: null })} />}
    </Page>
  );
}
