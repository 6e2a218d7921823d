import { ListRestart, Pause, Play, Trash2, Zap } from "lucide-react";
import { useState } from "react";
import { api, FormError, type Schema } from "@/api/client";
import {
  Button,
  buildRunUrl,
  buildUrl,
  type DagRef,
  Field,
  FormDialog,
  type FormValues,
  Menu,
  MenuItem,
  Notice,
  navigateTo,
  type Slots,
  Switch,
} from "@/components";
import { useDag } from "../dag/queries";
import { PauseNotice } from "../pipelines/PauseDetails";
import { showOperationResult } from "./operationResult";
import { PauseDialog } from "./PauseDialog";

type Props = DagRef & { is_paused: boolean; pause?: Schema["Pause"] | null };

export default function DagActions({ source, dag_id, is_paused, is_active }: Slots["dag.actions"]) {
  const [dialog, setDialog] = useState<"trigger" | "pause" | "delete">();
  const dag = { source, dag_id };
  const pause = useDag(dag).data?.pause;
  const closeDialog = () => setDialog(undefined);
  return (
    <>
      {is_active && (
        <>
          <Button
            icon={is_paused ? Play : Pause}
            permission="can_run_pipelines"
            onClick={() =>
              is_paused
                ? showOperationResult(api.POST("/api/v1/operations/pause", { body: { ...dag, is_paused: false } }))
                : setDialog("pause")
            }
          >
            {is_paused ? "Unpause" : "Pause"}
          </Button>
          <Button variant="primary" icon={Zap} permission="can_run_pipelines" onClick={() => setDialog("trigger")}>
            Trigger
          </Button>
        </>
      )}
      <Menu>
        {is_active && is_paused && (
          <MenuItem icon={Pause} permission="can_run_pipelines" onClick={() => setDialog("pause")}>
            Edit pause
          </MenuItem>
        )}
        {is_active && (
          <MenuItem
            icon={ListRestart}
            permission="can_run_pipelines"
            onClick={() => navigateTo(buildUrl("/bulk", dag))}
          >
            Clear or mark runs
          </MenuItem>
        )}
        <MenuItem icon={Trash2} variant="danger" permission="can_admin" onClick={() => setDialog("delete")}>
          Delete DAG
        </MenuItem>
      </Menu>
      {dialog === "trigger" && <TriggerDialog {...dag} is_paused={is_paused} pause={pause} onClose={closeDialog} />}
      {dialog === "pause" && <PauseDialog {...dag} pause={pause} onClose={closeDialog} />}
      {dialog === "delete" && (
        <FormDialog
          title={`Delete ${dag_id}?`}
          submitLabel="Delete"
          variant="danger"
          onSubmit={({ getText }) =>
            showOperationResult(
              api.POST("/api/v1/operations/delete", { body: { ...dag, confirm: getText("confirm") } }),
            )
          }
          onClose={closeDialog}
        >
          <Notice tone="warning">
            Airflow permanently deletes the DAG's history. The DAG reappears if its file still exists.
          </Notice>
          <Field label="Type the DAG ID to confirm">
            <input name="confirm" autoComplete="off" required />
          </Field>
        </FormDialog>
      )}
    </>
  );
}

/** Adds `confText` to `body` unparsed, because JavaScript would turn 1.0 into 1 and round large integers. */
function serializeWithConf(body: object, confText: string) {
  let conf: unknown;
  try {
    conf = JSON.parse(confText);
  } catch (error) {
    throw new FormError([{ field: "conf", message: `Conf is not valid JSON: ${(error as Error).message}` }]);
  }
  if (conf === null || typeof conf !== "object" || Array.isArray(conf)) {
    throw new FormError([{ field: "conf", message: 'Conf must be a JSON object, such as {"day": 1}.' }]);
  }
  return `${JSON.stringify(body).slice(0, -1)},"conf":${confText}}`;
}

function TriggerDialog({ source, dag_id, is_paused, pause, onClose }: Props & { onClose: () => void }) {
  // Generated once, so that resubmitting the form cannot trigger a second run.
  const [defaultRunId] = useState(() => `manual__${new Date().toISOString()}`);

  async function triggerRun({ getText, isChecked }: FormValues) {
    const run = { source, dag_id, run_id: getText("run_id") };
    const body = { ...run, unpause: isChecked("unpause") };
    const bodyText = serializeWithConf(body, getText("conf") || "{}");
    await showOperationResult(api.POST("/api/v1/operations/trigger", { body, bodySerializer: () => bodyText }));
    navigateTo(buildRunUrl(run));
  }
  return (
    <FormDialog title={`Trigger ${dag_id}`} submitLabel="Trigger" onSubmit={triggerRun} onClose={onClose}>
      <Field label="Conf" hint="Optional. A JSON object.">
        <textarea name="conf" className="mono" rows={5} placeholder='{"day": "2026-03-01"}' />
      </Field>
      <Field label="Run ID">
        <input name="run_id" className="mono" defaultValue={defaultRunId} required />
      </Field>
      <PauseNotice pause={pause} />
      {is_paused && (
        <Switch name="unpause" label="Unpause the DAG" hint="Otherwise the run stays queued." defaultChecked />
      )}
    </FormDialog>
  );
}
