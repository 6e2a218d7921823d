import { type Schema, useQuery } from "@/api/client";
import type { QueryResult, RunRef } from "@/components";
import { useTasks } from "../dag/queries";

/** Picks only the id fields, because every field of a query object is sent as a query parameter. */
export const getRunRef = ({ source, dag_id, run_id }: RunRef) => ({ source, dag_id, run_id });

export const useRun = (run: RunRef) => useQuery("get", "/api/v1/run", { params: { query: getRunRef(run) } });

export type RunTask = Schema["RunTask"] & { task?: Schema["Task"] };

/** Returns a run's tasks with their definitions, in topological order. */
export function useRunTasks(run: RunRef): QueryResult<RunTask[]> {
  const tasks = useTasks(run, true);
  const runTasks = useQuery("get", "/api/v1/run-tasks", { params: { query: getRunRef(run) } });
  const error = runTasks.error ?? tasks.error;
  if (!tasks.data || !runTasks.data) return { data: undefined, error };
  const definitions = new Map(tasks.data.items.map((task, index) => [task.task_id, { task, index }]));
  const data = runTasks.data.items.map((item) => ({
    ...item,
    index: definitions.size,
    ...definitions.get(item.task_id),
  }));
  return { data: data.sort((a, b) => a.index - b.index), error };
}

export const countInstances = ({ mapped_states }: Schema["RunTask"]) =>
  Object.values(mapped_states ?? {}).reduce((sum, count) => sum + count, 0);
