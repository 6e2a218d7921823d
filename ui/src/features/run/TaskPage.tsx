import { keepPreviousData } from "@tanstack/react-query";
import { SearchX } from "lucide-react";
import { NO_REFETCH, PAGINATION_OPTIONS, type Schema, useInfiniteQuery, useQuery } from "@/api/client";
import {
  AirflowButton,
  buildDagUrl,
  buildRunUrl,
  buildTaskUrl,
  Card,
  ElapsedTime,
  EmptyState,
  formatState,
  LinkButton,
  Page,
  PagedTable,
  QueryBoundary,
  SelectFilter,
  Slot,
  StateBadge,
  Time,
  useParams,
} from "@/components";
import { DagPermissions } from "../dag/DagPermissions";
import { getRunRef, useRun, useRunTasks } from "./queries";
import { isSimulated } from "./RunType";
import { CategoryBadge } from "./TryCause";
import { TryView } from "./TryView";

type Run = Schema["Run"];

const buildBreadcrumbs = (run: Run): [string, string][] => [
  ["Pipelines", "/pipelines"],
  [run.dag_id, buildDagUrl(run)],
  [run.run_id, buildRunUrl(run)],
];

export default function TaskPage() {
  const { source = "", dag_id = "", run_id = "", task_id = "", map_index } = useParams();
  const run = useRun({ source, dag_id, run_id });
  const latestTries = useQuery("get", "/api/v1/task-instances", {
    params: { query: { source, dag_id, run_id, task_id, latest_only: true, limit: 2 } },
  });
  return (
    <QueryBoundary query={run}>
      {(run) => (
        <DagPermissions dag={run}>
          <QueryBoundary query={latestTries}>
            {({ items }) =>
              map_index === undefined && items.some((item) => item.map_index >= 0) ? (
                <MappedInstances run={run} task_id={task_id} />
              ) : (
                <TaskInstance run={run} task_id={task_id} map_index={Number(map_index ?? -1)} />
              )
            }
          </QueryBoundary>
        </DagPermissions>
      )}
    </QueryBoundary>
  );
}

function TaskInstance({ run, task_id, map_index }: { run: Run; task_id: string; map_index: number }) {
  const { try_number } = useParams();
  const tries = useQuery("get", "/api/v1/task-instances", {
    params: { query: { ...getRunRef(run), task_id, map_index } },
  });
  return (
    <QueryBoundary query={tries}>
      {({ items }) => {
        const taskTry = items.find((item) => (try_number ? String(item.try_number) === try_number : item.is_latest));
        if (taskTry) return <TryView run={run} breadcrumbs={buildBreadcrumbs(run)} taskTry={taskTry} tries={items} />;
        const latestTryLink = items.length > 0 && (
          <LinkButton to={buildTaskUrl({ ...run, task_id, map_index })}>Go to the latest try</LinkButton>
        );
        return (
          <Page title={task_id} breadcrumbs={buildBreadcrumbs(run)}>
            <EmptyState icon={SearchX} title="This try does not exist in this run" action={latestTryLink} />
          </Page>
        );
      }}
    </QueryBoundary>
  );
}

function MappedInstances({ run, task_id }: { run: Run; task_id: string }) {
  const { state } = useParams();
  const query = { ...getRunRef(run), task_id, state, latest_only: true, limit: 100 };
  const instances = useInfiniteQuery(
    "get",
    "/api/v1/task-instances",
    { params: { query } },
    { ...PAGINATION_OPTIONS, placeholderData: keepPreviousData },
  );
  const summary = useRunTasks(run).data?.find((item) => item.task_id === task_id);
  const task = { ...getRunRef(run), task_id };
  const link = useQuery("get", "/api/v1/mapped-task-link", { params: { query: task } }, NO_REFETCH).data;
  const counts = summary?.mapped_states ?? {};
  const formatStateCount = (name: string) =>
    `${formatState(name === "none" ? null : name)} (${(counts[name] ?? 0).toLocaleString()})`;
  return (
    <Page
      title={task_id}
      breadcrumbs={buildBreadcrumbs(run)}
      badges={summary && <StateBadge state={summary.state} />}
      description={Object.keys(counts).map(formatStateCount).join(" · ")}
      actions={
        <>
          {link && !isSimulated(run) && <AirflowButton url={link.airflow_url} />}
          {run.is_active && (
            <Slot name="task.actions" props={{ ...task, run_type: run.run_type, state: summary?.state ?? null }} />
          )}
        </>
      }
    >
      <Card
        title="Mapped instances"
        flush
        actions={
          <SelectFilter
            name="state"
            label="State"
            options={Object.keys(counts).filter((name) => name !== "none")}
            formatOption={formatStateCount}
          />
        }
      >
        <PagedTable
          query={instances}
          getRowKey={(item) => item.map_index}
          getRowUrl={({ map_index }) => buildTaskUrl({ ...run, task_id, map_index })}
          emptyState={<EmptyState title="No instances in this state" />}
          columns={[
            { title: "Map index", renderCell: (item) => <strong className="tabular-nums">{item.map_index}</strong> },
            { title: "State", renderCell: (item) => <StateBadge state={item.state} /> },
            {
              title: "Cause",
              isFlexible: true,
              hideOnMobile: true,
              renderCell: (item) => <code>{item.cause ?? item.error}</code>,
            },
            { title: "Category", hideOnMobile: true, renderCell: (item) => <CategoryBadge taskTry={item} /> },
            { title: "Try", isNumeric: true, renderCell: (item) => item.try_number },
            { title: "Started", hideOnMobile: true, renderCell: (item) => <Time at={item.started_at} absolute /> },
            { title: "Duration", isNumeric: true, renderCell: (item) => <ElapsedTime execution={item} /> },
          ]}
        />
      </Card>
    </Page>
  );
}
