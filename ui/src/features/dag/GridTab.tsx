import { keepPreviousData } from "@tanstack/react-query";
import { ChevronLeft } from "lucide-react";
import { useQuery } from "@/api/client";
import {
  Button,
  buildCurrentUrl,
  Card,
  type DagRef,
  EmptyState,
  navigateTo,
  QueryBoundary,
  Slot,
  useParams,
} from "@/components";
import { isSimulated } from "../run/RunType";
import { useTasks } from "./queries";
import { GridLegend, RunGrid } from "./RunGrid";

// Each poll refetches every cell, so a DAG with many tasks loads fewer runs.
const getRunLimit = (taskCount: number) => (taskCount > 300 ? 15 : 40);

export default function GridTab(dag: DagRef) {
  const { before } = useParams();
  const tasks = useTasks(dag, true);
  const limit = getRunLimit(tasks.data?.items.length ?? 0);
  const grid = useQuery(
    "get",
    "/api/v1/grid",
    { params: { query: { ...dag, cursor: before, limit } } },
    { placeholderData: keepPreviousData, enabled: Boolean(tasks.data) },
  );
  const runs = grid.data?.items ?? [];
  const pagination = (
    <>
      {grid.data?.next && (
        <Button
          variant="ghost"
          icon={ChevronLeft}
          onClick={() => navigateTo(buildCurrentUrl({ before: grid.data?.next }))}
        >
          Older
        </Button>
      )}
      {before && (
        <Button variant="ghost" onClick={() => navigateTo(buildCurrentUrl({ before: null }))}>
          Latest
        </Button>
      )}
    </>
  );
  return (
    <>
      <Card title="Runs by task" actions={pagination} flush>
        <QueryBoundary query={grid.data ? tasks : { data: undefined, error: grid.error ?? tasks.error }}>
          {({ items }) => {
            if (!runs.length)
              return <EmptyState title="No runs yet">Runs appear here when Airflow starts them.</EmptyState>;
            const visibleTasks = items.filter(
              (task) => task.is_active || runs.some((run) => Object.hasOwn(run.task_states, task.task_id)),
            );
            return <RunGrid dag={dag} tasks={visibleTasks} runs={runs.toReversed()} />;
          }}
        </QueryBoundary>
      </Card>
      {runs.length > 0 && <GridLegend hasSimulatedRuns={runs.some(isSimulated)} />}
      <Slot name="dag.panels" props={dag} />
    </>
  );
}
