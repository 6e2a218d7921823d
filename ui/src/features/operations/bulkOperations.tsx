import type { Schema } from "@/api/client";
import { Badge, buildUrl, type Tone } from "@/components";

export const ACTION_LABELS: Record<Schema["BulkOperation"]["action"], string> = {
  clear: "Clear",
  mark_success: "Mark success",
  mark_failed: "Mark failed",
};

export const STATUS_TONES: Record<string, Tone> = {
  done: "success",
  failed: "danger",
  skipped: "warning",
  cancelled: "neutral",
  started: "info",
  waiting: "neutral",
};

export const buildOperationUrl = ({ id }: { id: number }) => buildUrl("/bulk-operation", { id });

export function StatusCounts({ counts }: { counts: Record<string, number> }) {
  return (
    <span className="row">
      {Object.entries(STATUS_TONES).map(
        ([status, tone]) =>
          counts[status] && (
            <Badge key={status} tone={tone}>
              {counts[status]} {status}
            </Badge>
          ),
      )}
    </span>
  );
}
