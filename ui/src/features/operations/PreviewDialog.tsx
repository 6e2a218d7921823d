import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, NO_REFETCH, type Schema } from "@/api/client";
import {
  EmptyState,
  FormDialog,
  formatCount,
  Notice,
  QueryBoundary,
  type RunRef,
  StateBadge,
  Switch,
  setParams,
  Table,
} from "@/components";
import { showOperationResult } from "./operationResult";

export type Action = "clear" | "success" | "failed";
type Props = { action: Action; target: RunRef & { task_id?: string; map_index?: number }; onClose: () => void };

const MAX_ROWS = 500;

export function ChangesTable({ changes }: { changes: Schema["TaskInstanceChange"][] }) {
  return (
    <>
      <Table
        rows={changes.slice(0, MAX_ROWS)}
        getRowKey={(change) => `${change.map_index} ${change.task_id}`}
        emptyState={<EmptyState title="No task instances will change" />}
        columns={[
          {
            title: "Task",
            renderCell: ({ task_id, map_index }) => (map_index < 0 ? task_id : `${task_id} [${map_index}]`),
          },
          { title: "Current state", hideOnMobile: true, renderCell: ({ state }) => <StateBadge state={state} /> },
          {
            title: "New state",
            renderCell: ({ new_state }) => (new_state ? <StateBadge state={new_state} /> : "Cleared"),
          },
        ]}
      />
      {changes.length > MAX_ROWS && <p className="muted">And {changes.length - MAX_ROWS} more.</p>}
    </>
  );
}

/** Previews the task instances that `action` will change, and applies it to exactly those. */
export function PreviewDialog({ action, target, onClose }: Props) {
  const [options, setOptions] = useState({ downstream: Boolean(target.task_id), failed_only: false });
  const preview = useQuery({
    ...NO_REFETCH,
    gcTime: 0,
    queryKey: ["preview", action, target, options],
    async queryFn() {
      const response = await (action === "clear"
        ? api.POST("/api/v1/operations/clear/preview", { body: { ...target, ...options } })
        : api.POST("/api/v1/operations/mark/preview", { body: { ...target, state: action } }));
      return response.data;
    },
  });

  async function applyAction() {
    const body = { ...target, preview: preview.data?.id };
    const request =
      action === "clear"
        ? api.POST("/api/v1/operations/clear", { body: { ...body, ...options } })
        : api.POST("/api/v1/operations/mark", { body: { ...body, state: action } });
    request.catch(() => preview.refetch());
    await showOperationResult(request);
    // A task's page follows its latest try unless the URL selects one.
    if (target.task_id) setParams({ try_number: null });
  }
  const renderOption = (name: keyof typeof options, label: string) => (
    <Switch
      label={label}
      checked={options[name]}
      onChange={({ target }) => setOptions({ ...options, [name]: target.checked })}
    />
  );
  const targetName = target.task_id ?? "this run";
  const changeCount = preview.data?.changes.length;
  return (
    <FormDialog
      title={action === "clear" ? `Clear ${targetName}` : `Mark ${targetName} ${action}`}
      description={changeCount ? `${formatCount(changeCount, "task instance")} will change.` : undefined}
      submitLabel={action === "clear" ? "Clear" : `Mark ${action}`}
      disabled={!preview.data || preview.isFetching}
      onSubmit={applyAction}
      onClose={onClose}
      isWide
    >
      {action === "clear" && target.task_id && renderOption("downstream", "Include downstream tasks")}
      {action === "clear" && renderOption("failed_only", "Failed tasks only")}
      <QueryBoundary query={preview}>
        {({ changes, notes }) => (
          <>
            {notes.map((note) => (
              <Notice key={note} tone="warning">
                {note}
              </Notice>
            ))}
            <ChangesTable changes={changes} />
          </>
        )}
      </QueryBoundary>
    </FormDialog>
  );
}
