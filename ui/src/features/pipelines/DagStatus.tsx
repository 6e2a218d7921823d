import { CircleOff } from "lucide-react";
import type { Schema } from "@/api/client";
import { Badge, StateBadge } from "@/components";
import { isSimulated } from "../run/RunType";

export function DagStatus({ dag }: { dag: Schema["Dag"] }) {
  if (!dag.is_active)
    return (
      <Badge icon={CircleOff} title="This DAG no longer exists in Airflow">
        Removed
      </Badge>
    );
  return dag.is_paused && <StateBadge state="paused" />;
}

export const Schedule = ({ dag }: { dag: Schema["Dag"] }) =>
  dag.schedule ? <code title={dag.timezone ?? undefined}>{dag.schedule}</code> : <span className="muted">Manual</span>;

export const hasSimulatedRuns = (dag: Schema["Dag"]) => dag.recent_runs.some(isSimulated);
