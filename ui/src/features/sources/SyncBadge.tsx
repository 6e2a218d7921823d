import { ArrowDownToLine, CircleCheck, CircleX, Clock, LoaderCircle, TriangleAlert } from "lucide-react";
import type { Schema } from "@/api/client";
import { Badge } from "@/components";

type Source = Schema["SourceView"];

const SYNC_APPEARANCES = {
  waiting: { name: "Sync pending", tone: "neutral", icon: Clock },
  running: { name: "Syncing", tone: "info", icon: LoaderCircle },
  ok: { name: "In sync", tone: "success", icon: CircleCheck },
  partial: { name: "Partial sync", tone: "warning", icon: TriangleAlert },
  failed: { name: "Sync failed", tone: "danger", icon: CircleX },
} as const;

export function SyncBadge({ source: { sync, ways: methods } }: { source: Source }) {
  if (!sync)
    return methods.length ? (
      <Badge icon={ArrowDownToLine}>Push only</Badge>
    ) : (
      <Badge icon={Clock}>No data received</Badge>
    );
  const { name, ...appearance } = SYNC_APPEARANCES[sync.status];
  return <Badge {...appearance}>{name}</Badge>;
}

export const INGESTION_METHOD_LABELS = {
  pull: "Pull",
  plugin: "Plugin",
  extract: "Extract",
  openlineage: "OpenLineage",
  odd: "ODD",
};
