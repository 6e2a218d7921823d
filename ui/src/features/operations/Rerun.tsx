import { RotateCcw } from "lucide-react";
import { useState } from "react";
import { api, NO_REFETCH, type Schema, useQuery } from "@/api/client";
import {
  Button,
  buildRunUrl,
  Card,
  FormDialog,
  type FormValues,
  formatCount,
  Notice,
  QueryBoundary,
  StateBadge,
  Switch,
  Table,
} from "@/components";
import { ChangesTable } from "./PreviewDialog";

type Props = { id: number };
const PREVIEW_PATH = "/api/v1/incidents/{incident_id}/rerun/preview";
const STATE_BY_STEP_STATUS = {
  waiting: "queued",
  running: "running",
  success: "success",
  failed: "failed",
  not_run: "skipped",
};

export function RerunButton({ id }: Props) {
  const [isOpen, setOpen] = useState(false);
  const params = { path: { incident_id: id }, query: { with_task_instances: false } };
  const plan = useQuery("get", PREVIEW_PATH, { params }, NO_REFETCH);
  if (!plan.data?.steps.length) return null;
  return (
    <>
      <Button icon={RotateCcw} permission="can_run_pipelines" onClick={() => setOpen(true)}>
        Rerun
      </Button>
      {isOpen && <RerunDialog id={id} onClose={() => setOpen(false)} />}
    </>
  );
}

function RerunDialog({ id, onClose }: Props & { onClose: () => void }) {
  const path = { incident_id: id };
  const preview = useQuery("get", PREVIEW_PATH, { params: { path } }, { ...NO_REFETCH, gcTime: 0 });
  const pausedDagIds = [...new Set(preview.data?.steps.filter((step) => step.is_paused).map((step) => step.dag_id))];

  function startRerun({ isChecked }: FormValues) {
    const query = { preview: preview.data?.id, unpause: isChecked("unpause") };
    const request = api.POST("/api/v1/incidents/{incident_id}/rerun", { params: { path, query } });
    request.catch(() => preview.refetch());
    return request;
  }
  return (
    <FormDialog
      title={`Rerun ${preview.data ? formatCount(preview.data.steps.length, "failed run") : "failed runs"}`}
      description="Each run's failed and interrupted tasks are cleared after its upstream runs have succeeded."
      submitLabel="Rerun"
      disabled={!preview.data?.steps.length || preview.isFetching}
      onSubmit={startRerun}
      onClose={onClose}
      isWide
    >
      <QueryBoundary query={preview}>
        {({ steps, notes }) => (
          <>
            {notes.map((note) => (
              <Notice key={note} tone="warning">
                {note}
              </Notice>
            ))}
            {pausedDagIds.length > 0 && (
              <Notice tone="warning">
                <Switch
                  name="unpause"
                  label={`Unpause ${pausedDagIds.join(", ")}`}
                  hint="Scheduled runs then resume too. Otherwise the rerun waits until you unpause."
                />
              </Notice>
            )}
            {steps.map((step, index) => (
              <Card
                key={buildRunUrl(step)}
                title={`${step.dag_id} · ${step.run_id}`}
                caption={`Starts ${formatStartCondition(steps, index)}. ${step.note ?? ""}`}
                flush
              >
                {step.changes && step.changes.length > 0 && <ChangesTable changes={step.changes} />}
              </Card>
            ))}
          </>
        )}
      </QueryBoundary>
    </FormDialog>
  );
}

function formatStartCondition(steps: Schema["RerunStep"][], index: number) {
  const [step, previous] = [steps[index], steps[index - 1]];
  if (previous && previous.source === step?.source && previous.dag_id === step.dag_id)
    return `after ${previous.run_id}`;
  const dagIds = new Set(step?.after.map((stepIndex) => steps[stepIndex]?.dag_id));
  return dagIds.size ? `after ${[...dagIds].join(", ")}` : "immediately";
}

export function RerunProgress({ id }: Props) {
  const rerun = useQuery("get", "/api/v1/incidents/{incident_id}/rerun", {
    params: { path: { incident_id: id } },
  }).data;
  return (
    rerun && (
      <Card title="Rerun" caption={`Started by ${rerun.actor}`} flush>
        <RerunSteps {...rerun} />
      </Card>
    )
  );
}

function RerunSteps({ steps }: Schema["Rerun"]) {
  const formatDetails = (step: Schema["RerunStep"]) =>
    step.note ??
    (step.status === "waiting"
      ? `Starts ${formatStartCondition(steps, steps.indexOf(step))}`
      : step.changes && `Cleared ${formatCount(step.changes.length, "task instance")}`);
  return (
    <Table
      rows={steps}
      getRowKey={buildRunUrl}
      getRowUrl={buildRunUrl}
      columns={[
        { title: "DAG", renderCell: (step) => step.dag_id },
        { title: "Run ID", hideOnMobile: true, renderCell: (step) => <span className="mono">{step.run_id}</span> },
        { title: "Details", renderCell: formatDetails },
        { title: "State", renderCell: ({ status = "waiting" }) => <StateBadge state={STATE_BY_STEP_STATUS[status]} /> },
      ]}
    />
  );
}
