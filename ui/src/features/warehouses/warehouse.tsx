import { CircleCheck, CircleDashed, CircleX } from "lucide-react";
import type { Schema } from "@/api/client";
import { Badge, buildUrl } from "@/components";

export type Warehouse = Schema["WarehouseView"];
export type WarehouseKind = Warehouse["settings"]["kind"];

export const WAREHOUSE_KIND_LABELS: Record<WarehouseKind, string> = {
  postgres: "PostgreSQL",
  snowflake: "Snowflake",
  bigquery: "BigQuery",
  export: "Other (file import)",
};

export const QUERY_COUNTERS = [
  { key: "read", label: "Imported", caption: "successful queries" },
  { key: "tagged", label: "Tagged", caption: "with a DAG and task tag" },
  { key: "matched", label: "Matched", caption: "to exactly one known task" },
  { key: "unparsed", label: "Unparsed", caption: "matched, but not parsed" },
] as const;

export const buildWarehouseUrl = (name: string) => buildUrl("/warehouse", { name });

export function WarehouseStatus({ warehouse: { error, read_at, interval_s } }: { warehouse: Warehouse }) {
  const [tone, icon, label] = error
    ? (["danger", CircleX, "Failing"] as const)
    : read_at
      ? (["success", CircleCheck, interval_s ? "Connected" : "Imported"] as const)
      : (["neutral", CircleDashed, interval_s ? "Not polled" : "No imports"] as const);
  return (
    <Badge tone={tone} icon={icon}>
      {label}
    </Badge>
  );
}
