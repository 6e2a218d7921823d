import { NO_REFETCH, useQuery } from "@/api/client";
import { Card, type DagRef, Duration, formatCount, Table } from "@/components";

const MAX_ROWS = 20;

export default function TimeoutRecommendations({ source, dag_id }: DagRef) {
  const tasks = useQuery("get", "/api/v1/timeout-advice", { params: { query: { source, dag_id } } }, NO_REFETCH).data
    ?.items;
  if (!tasks?.length) return null;
  return (
    <Card
      title={`${formatCount(tasks.length, "task")} without a timeout`}
      caption="Without execution_timeout, a hung task runs indefinitely."
      flush
    >
      <Table
        rows={tasks.toSorted((a, b) => (b.longest_s ?? 0) - (a.longest_s ?? 0)).slice(0, MAX_ROWS)}
        getRowKey={(task) => task.task_id}
        columns={[
          { title: "Task", renderCell: (task) => task.task_id },
          {
            title: "Max recent duration",
            hideOnMobile: true,
            renderCell: ({ longest_s }) => <Duration ms={longest_s && longest_s * 1000} />,
          },
          {
            title: "Recommended timeout",
            renderCell: ({ suggested_s }) =>
              suggested_s ? (
                <code>timedelta(minutes={suggested_s / 60})</code>
              ) : (
                <span className="muted">Too few runs</span>
              ),
          },
        ]}
      />
    </Card>
  );
}
