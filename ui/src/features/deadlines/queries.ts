import { useQuery } from "@/api/client";
import type { RunRef } from "@/components";

export const useCriticalPath = ({ source, dag_id, run_id }: RunRef) =>
  useQuery(
    "get",
    "/api/v1/critical-path",
    { params: { query: { source, dag_id, run_id } } },
    { refetchInterval: ({ state }) => (state.data?.has_ended ? 60_000 : 5000) },
  );
