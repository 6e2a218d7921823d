import { TimerOff } from "lucide-react";
import { useQuery } from "@/api/client";
import { Badge, type TaskRef } from "@/components";

export const TimeoutBadge = () => (
  <Badge tone="danger" icon={TimerOff} title="The task exceeded its execution_timeout">
    Timed out
  </Badge>
);

export function TaskTimeoutBadge({ task: { try_number, ...query } }: { task: TaskRef }) {
  const tries = useQuery("get", "/api/v1/task-instances", { params: { query: { ...query, limit: 20 } } });
  return (
    tries.data?.items.some(
      (item) => item.is_timeout && (try_number == null ? item.is_latest : item.try_number === try_number),
    ) && <TimeoutBadge />
  );
}
