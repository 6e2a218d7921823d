import { api, useQuery } from "@/api/client";
import {
  Badge,
  Button,
  buildRunUrl,
  Card,
  DescriptionList,
  Page,
  QueryBoundary,
  Table,
  Time,
  toSentenceCase,
  useParams,
} from "@/components";
import { ACTION_LABELS, STATUS_TONES, StatusCounts } from "./bulkOperations";
import "./operations.css";

export default function BulkOperationPage() {
  const params = { path: { operation_id: Number(useParams().id) } };
  const query = useQuery(
    "get",
    "/api/v1/operations/bulk/{operation_id}",
    { params },
    { refetchInterval: ({ state }) => (state.data?.is_finished ? false : 2000) },
  );
  return (
    <QueryBoundary query={query}>
      {({ action, failed_only, actor, created_at, is_finished, counts, runs }) => (
        <Page
          title={`${ACTION_LABELS[action]}${failed_only ? " failed tasks" : ""}: ${is_finished ? "finished" : "in progress"}`}
          breadcrumbs={[
            ["Pipelines", "/pipelines"],
            ["Clear or mark runs", "/bulk"],
          ]}
          badges={<StatusCounts counts={counts} />}
          description={<DescriptionList items={{ By: actor, Started: <Time at={created_at} /> }} inline />}
          actions={
            counts.waiting && (
              <Button
                permission="can_run_pipelines"
                onClick={() => api.POST("/api/v1/operations/bulk/{operation_id}/cancel", { params })}
              >
                Cancel waiting runs
              </Button>
            )
          }
        >
          <Card flush>
            <Table
              rows={runs}
              getRowKey={buildRunUrl}
              getRowUrl={buildRunUrl}
              columns={[
                {
                  title: "Run",
                  renderCell: (run) => (
                    <>
                      <div className="truncate">
                        {run.dag_id} <code className="muted">{run.run_id}</code>
                      </div>
                      <div className="muted small bulk-message">{run.message}</div>
                    </>
                  ),
                },
                { title: "Source", hideOnMobile: true, renderCell: (run) => run.source },
                {
                  title: "Result",
                  renderCell: ({ status }) => <Badge tone={STATUS_TONES[status]}>{toSentenceCase(status)}</Badge>,
                },
              ]}
            />
          </Card>
        </Page>
      )}
    </QueryBoundary>
  );
}
