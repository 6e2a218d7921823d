import { CircleCheck, CircleX, OctagonX, RotateCcw } from "lucide-react";
import { useState } from "react";
import { api } from "@/api/client";
import { Button, FormDialog, Menu, MenuItem, type RunRef } from "@/components";
import { isSimulated } from "../run/RunType";
import { showOperationResult } from "./operationResult";
import { type Action, PreviewDialog } from "./PreviewDialog";

type Props = RunRef & { state: string | null; run_type: string | null; task_id?: string; map_index?: number };

/** The actions for a run, or for one of its tasks if `task_id` is set. */
export default function RunActions({ source, dag_id, run_id, state, run_type, task_id, map_index }: Props) {
  const [dialog, setDialog] = useState<Action | "stop">();
  const run = { source, dag_id, run_id };
  const closeDialog = () => setDialog(undefined);
  if (isSimulated({ run_type })) return null;
  return (
    <>
      {!task_id && (state === "running" || state === "queued") && (
        <Button variant="danger" icon={OctagonX} permission="can_run_pipelines" onClick={() => setDialog("stop")}>
          Stop
        </Button>
      )}
      <Button icon={RotateCcw} permission="can_run_pipelines" onClick={() => setDialog("clear")}>
        Clear
      </Button>
      <Menu>
        <MenuItem icon={CircleCheck} permission="can_run_pipelines" onClick={() => setDialog("success")}>
          Mark success
        </MenuItem>
        <MenuItem icon={CircleX} permission="can_run_pipelines" onClick={() => setDialog("failed")}>
          Mark failed
        </MenuItem>
      </Menu>
      {dialog === "stop" ? (
        <FormDialog
          title="Stop this run?"
          description={`This pauses ${dag_id}, and marks the run and its running tasks failed. Teardown tasks still run. This page then shows whether the tasks terminated.`}
          submitLabel="Stop"
          variant="danger"
          onSubmit={() => showOperationResult(api.POST("/api/v1/operations/stop", { body: run }))}
          onClose={closeDialog}
        />
      ) : (
        dialog && <PreviewDialog action={dialog} target={{ ...run, task_id, map_index }} onClose={closeDialog} />
      )}
    </>
  );
}
