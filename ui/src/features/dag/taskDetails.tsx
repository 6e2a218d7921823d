import type { Schema } from "@/api/client";
import { Duration, formatDuration } from "@/components";

export function getTaskDetails(task: Schema["Task"]) {
  const delay = task.retries && task.retry_delay_s ? `, ${formatDuration(task.retry_delay_s * 1000)} apart` : "";
  return {
    Operator: task.operator,
    Retries: task.retries == null ? null : `${task.retries}${delay}`,
    Timeout: task.timeout_s == null ? "None" : <Duration ms={task.timeout_s * 1000} />,
    Pool: task.pool,
    Queue: task.queue,
    "Trigger rule": task.trigger_rule,
  };
}
