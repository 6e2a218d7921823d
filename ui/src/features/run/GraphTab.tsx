import {
  buildTaskUrl,
  ElapsedTime,
  formatCount,
  formatState,
  navigateTo,
  QueryBoundary,
  type RunRef,
} from "@/components";
import { type GraphTask, TaskGraph } from "../dag/TaskGraph";
import { countInstances, getRunRef, type RunTask, useRunTasks } from "./queries";

function toGraphTask(item: RunTask): GraphTask {
  const { task_id, state, task, mapped_states, started_at } = item;
  return {
    task_id,
    state,
    group_id: task?.group_id ?? null,
    is_mapped: Boolean(mapped_states),
    downstream_task_ids: task?.downstream_task_ids ?? [],
    detail: mapped_states ? (
      formatCount(countInstances(item), "instance")
    ) : (
      <>
        {formatState(state)}
        {started_at && (
          <>
            {" "}
            · <ElapsedTime execution={item} />
          </>
        )}
      </>
    ),
  };
}

export default function GraphTab(run: RunRef) {
  return (
    <QueryBoundary query={useRunTasks(run)}>
      {(items) => (
        <TaskGraph
          tasks={items.map(toGraphTask)}
          onTaskClick={(task_id) => navigateTo(buildTaskUrl({ ...getRunRef(run), task_id }))}
        />
      )}
    </QueryBoundary>
  );
}
