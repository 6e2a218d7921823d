import { api, type Schema } from "@/api/client";
import { type DagRef, Field, FormDialog, type FormValues, toMs } from "@/components";
import { showOperationResult } from "./operationResult";

type Props = DagRef & { pause?: Schema["Pause"] | null; onClose: () => void };

/** Formats `time` as the value of a datetime-local input. */
const formatLocalInput = (time: string) =>
  new Date(toMs(time) - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);

export function PauseDialog({ source, dag_id, pause, onClose }: Props) {
  function pauseDag({ getText }: FormValues) {
    const until = getText("until") ? new Date(getText("until")).toISOString() : null;
    const body = { source, dag_id, is_paused: true, reason: getText("reason") || null, until };
    return showOperationResult(api.POST("/api/v1/operations/pause", { body }));
  }
  return (
    <FormDialog
      title={`Pause ${dag_id}`}
      description="No new runs or tasks start. Running tasks continue."
      submitLabel="Pause"
      onSubmit={pauseDag}
      onClose={onClose}
    >
      <Field label="Reason" hint="Optional. Everyone who can see the DAG can read it.">
        <input name="reason" maxLength={500} autoComplete="off" defaultValue={pause?.reason ?? ""} />
      </Field>
      <Field label="Unpause at" hint="Optional, in your time zone. Dagwatch unpauses the DAG at that time.">
        <input name="until" type="datetime-local" defaultValue={pause?.until ? formatLocalInput(pause.until) : ""} />
      </Field>
    </FormDialog>
  );
}
