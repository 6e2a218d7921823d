import { useState } from "react";
import { api, hasStatus, PAGINATION_OPTIONS, type Schema, useInfiniteQuery, useQuery } from "@/api/client";
import {
  buildRunUrl,
  Card,
  EmptyState,
  Field,
  Form,
  FormDialog,
  type FormValues,
  formatCount,
  Notice,
  navigateTo,
  Page,
  PagedTable,
  StateBadge,
  Switch,
  Table,
  Time,
  useParams,
} from "@/components";
import { ACTION_LABELS, buildOperationUrl, StatusCounts } from "./bulkOperations";
import { ChangesTable } from "./PreviewDialog";
import "./operations.css";

type Request = Schema["BulkRequest"];
type Preview = Schema["BulkPreview"];

const STATE_LABELS = { "": "Any state", failed: "Failed", success: "Success", running: "Running", queued: "Queued" };
const RUN_TYPE_LABELS = {
  "": "Any type",
  scheduled: "Scheduled",
  manual: "Manual",
  backfill: "Backfill",
  asset_triggered: "Asset",
};

const renderOptions = (labels: Record<string, string>) =>
  Object.entries(labels).map(([value, label]) => (
    <option key={value} value={value}>
      {label}
    </option>
  ));

const fetchPreview = async (body: Request) =>
  (await api.POST("/api/v1/operations/bulk/preview", { body })).data as Preview;

function readRequest({ getText, getList, isChecked }: FormValues): Request {
  const getTime = (name: string) => (getText(name) ? new Date(getText(name)).toISOString() : null);
  return {
    action: getText("action") as Request["action"],
    failed_only: isChecked("failed_only"),
    source: getText("source") || null,
    dags: getList("dags"),
    tags: getList("tags"),
    states: getList("states") as Request["states"],
    run_types: getList("run_types") as Request["run_types"],
    since: getTime("since"),
    until: getTime("until"),
    date_field: getText("date_field") as Request["date_field"],
  };
}

export default function BulkPage() {
  const { source, dag_id, tag } = useParams();
  const [action, setAction] = useState("clear");
  const [selection, setSelection] = useState<{ request: Request; preview: Preview }>();
  const sources = useQuery("get", "/api/v1/dag-facets").data?.sources ?? [];
  const showPreview = async (request: Request) => setSelection({ request, preview: await fetchPreview(request) });
  return (
    <Page title="Clear or mark runs" breadcrumbs={[["Pipelines", "/pipelines"]]}>
      <Card title="Select runs" caption="Up to 1,000 runs. An empty filter matches every run.">
        <Form submitLabel="Preview" onSubmit={(values) => showPreview(readRequest(values))}>
          <div className="bulk-fields">
            <Field label="Source">
              <select name="source" defaultValue={source}>
                <option value="">Any source</option>
                {[...new Set([...sources, source])].filter(Boolean).map((name) => (
                  <option key={name}>{name}</option>
                ))}
              </select>
            </Field>
            <Field label="DAGs" hint="IDs or globs, separated by commas.">
              <input name="dags" defaultValue={dag_id} placeholder="orders, finance_*" />
            </Field>
            <Field label="Tags" hint="Separated by commas.">
              <input name="tags" defaultValue={tag} />
            </Field>
            <Field label="Date">
              <select name="date_field">
                <option value="logical_date">Logical date</option>
                <option value="started_at">Start time</option>
              </select>
            </Field>
            <Field label="From" hint="In your time zone.">
              <input name="since" type="datetime-local" />
            </Field>
            <Field label="Before">
              <input name="until" type="datetime-local" />
            </Field>
            <Field label="Run state">
              <select name="states" defaultValue="failed">
                {renderOptions(STATE_LABELS)}
              </select>
            </Field>
            <Field label="Run type">
              <select name="run_types">{renderOptions(RUN_TYPE_LABELS)}</select>
            </Field>
            <div className="stack">
              <Field label="Action">
                <select name="action" value={action} onChange={({ target }) => setAction(target.value)}>
                  {renderOptions(ACTION_LABELS)}
                </select>
              </Field>
              {action === "clear" && <Switch name="failed_only" label="Failed tasks only" />}
            </div>
          </div>
        </Form>
      </Card>
      <RecentOperations />
      {selection && (
        <BulkPreviewDialog
          {...selection}
          onOutdated={() => showPreview(selection.request)}
          onClose={() => setSelection(undefined)}
        />
      )}
    </Page>
  );
}

type DialogProps = { request: Request; preview: Preview; onOutdated: () => Promise<void>; onClose: () => void };

function BulkPreviewDialog({ request, preview: { id, runs, notes }, onOutdated, onClose }: DialogProps) {
  async function startOperation() {
    try {
      const { data } = await api.POST("/api/v1/operations/bulk", { body: { ...request, preview: id } });
      if (data) navigateTo(buildOperationUrl(data));
    } catch (error) {
      if (hasStatus(error, 409)) await onOutdated();
      throw error;
    }
  }
  const label = `${ACTION_LABELS[request.action]}: ${formatCount(runs.length, "run")}`;
  const instanceCount = runs.reduce((count, run) => count + run.changes.length, 0);
  return (
    <FormDialog
      title={label}
      description={`${formatCount(instanceCount, "task instance")} will change.`}
      submitLabel={ACTION_LABELS[request.action]}
      disabled={!runs.length}
      onSubmit={startOperation}
      onClose={onClose}
      isWide
    >
      {notes.map((note) => (
        <Notice key={note} tone="warning">
          {note}
        </Notice>
      ))}
      <div className="bulk-preview">
        <Table
          rows={runs}
          getRowKey={buildRunUrl}
          emptyState={<EmptyState title="No runs will change" />}
          columns={[
            { title: "Run", renderCell: (run) => <RunChanges run={run} /> },
            { title: "State", renderCell: (run) => <StateBadge state={run.state} /> },
            { title: "Tasks", isNumeric: true, renderCell: (run) => run.changes.length },
          ]}
        />
      </div>
    </FormDialog>
  );
}

function RunChanges({ run }: { run: Schema["PreviewedRun"] }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
      <summary className="truncate" title={`${run.source} / ${run.dag_id} / ${run.run_id}`}>
        {run.dag_id} <code className="muted">{run.run_id}</code>
      </summary>
      {isOpen && <ChangesTable changes={run.changes} />}
    </details>
  );
}

function RecentOperations() {
  const operations = useInfiniteQuery("get", "/api/v1/operations/bulk", {}, PAGINATION_OPTIONS);
  return (
    <Card title="Recent operations" flush>
      <PagedTable
        query={operations}
        getRowKey={(operation) => operation.id}
        getRowUrl={buildOperationUrl}
        emptyState={<EmptyState title="No bulk operations yet" />}
        columns={[
          { title: "Action", renderCell: (operation) => ACTION_LABELS[operation.action] },
          { title: "Runs", renderCell: (operation) => <StatusCounts counts={operation.counts} /> },
          { title: "By", hideOnMobile: true, renderCell: (operation) => operation.actor },
          { title: "Started", hideOnMobile: true, renderCell: (operation) => <Time at={operation.created_at} /> },
        ]}
      />
    </Card>
  );
}
