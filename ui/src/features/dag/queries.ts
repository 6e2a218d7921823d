import { useQuery } from "@/api/client";
import type { DagRef } from "@/components";

export const useDag = ({ source, dag_id }: DagRef, options?: { enabled: boolean }) =>
  useQuery("get", "/api/v1/dag", { params: { query: { source, dag_id } } }, options);

export const useTasks = ({ source, dag_id }: DagRef, with_retired = false) =>
  useQuery(
    "get",
    "/api/v1/tasks",
    { params: { query: { source, dag_id, with_retired } } },
    { refetchInterval: 30_000 },
  );
