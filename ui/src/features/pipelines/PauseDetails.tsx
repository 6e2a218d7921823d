import { CirclePause } from "lucide-react";
import type { Schema } from "@/api/client";
import { type DagRef, formatTime, Notice } from "@/components";
import { useDag } from "../dag/queries";

type Pause = Schema["Pause"];

/** Says who paused the DAG, until when and why. */
export function formatPause({ actor, reason, until, failed_run_id }: Pause) {
  const sentences = [
    failed_run_id && "Paused by Airflow after consecutive failed runs.",
    actor && `Paused by ${actor}${until ? ` until ${formatTime(until)}` : ""}${reason ? `: ${reason}` : "."}`,
  ];
  return sentences.filter(Boolean).join(" ");
}

export function PauseNotice({ pause }: { pause?: Pause | null }) {
  return (
    pause && (
      <Notice tone={pause.error || pause.failed_run_id ? "danger" : "neutral"} icon={CirclePause}>
        {formatPause(pause)}
        {pause.error && <p>Dagwatch could not unpause the DAG, and continues to try. {pause.error}</p>}
      </Notice>
    )
  );
}

/** Loads and shows the pause of a DAG that is known to be paused. */
export function DagPauseNotice(dag: DagRef) {
  return <PauseNotice pause={useDag(dag).data?.pause} />;
}
