import { Pencil, Plug, RefreshCw, Trash2 } from "lucide-react";
import { useState } from "react";
import { api, type Schema, useQuery } from "@/api/client";
import {
  Button,
  buildUrl,
  Card,
  DescriptionList,
  Field,
  FormDialog,
  formatCount,
  formatDuration,
  Menu,
  MenuItem,
  MenuSeparator,
  Notice,
  navigateTo,
  Page,
  Progress,
  QueryBoundary,
  Slot,
  Stat,
  Time,
  useParams,
} from "@/components";
import { IngestionMethods } from "./IngestionMethods";
import { DeadLetterNotice, InvalidInputNotice } from "./IntakeNotices";
import { SourceDialog } from "./SourceDialog";
import { SyncBadge } from "./SyncBadge";
import "./sources.css";

type Props = { source: Schema["SourceView"] };

export default function SourcePage() {
  const { name = "" } = useParams();
  const source = useQuery("get", "/api/v1/sources/one", { params: { query: { name } } }, { refetchInterval: 2000 });
  return <QueryBoundary query={source}>{(data) => <SourceView key={name} source={data} />}</QueryBoundary>;
}

function SourceView({ source }: Props) {
  const { name, url, options, backlog, sync } = source;
  const [dialog, setDialog] = useState<"edit" | "remove">();
  const [testResult, setTestResult] = useState<Schema["ProbeResult"]>();
  const testConnection = async () => setTestResult((await api.POST("/api/v1/sources/test", { body: { name } })).data);
  const startSync = (full: boolean) => api.POST("/api/v1/sources/sync", { params: { query: { name, full } } });
  const actions = (
    <>
      {url && (
        <Button icon={Plug} permission="can_admin" onClick={testConnection}>
          Test connection
        </Button>
      )}
      {url && (
        <Button icon={RefreshCw} permission="can_run_pipelines" onClick={() => startSync(false)}>
          Sync now
        </Button>
      )}
      <Menu>
        <MenuItem icon={Pencil} permission="can_admin" onClick={() => setDialog("edit")}>
          Edit
        </MenuItem>
        {url && (
          <MenuItem icon={RefreshCw} permission="can_run_pipelines" onClick={() => startSync(true)}>
            Run full sync
          </MenuItem>
        )}
        <MenuSeparator />
        <MenuItem icon={Trash2} variant="danger" permission="can_admin" onClick={() => setDialog("remove")}>
          Remove
        </MenuItem>
      </Menu>
    </>
  );
  const settings = {
    Authentication: Boolean(url) && (source.sign_in ?? "None"),
    Username: source.username ?? undefined,
    "Poll interval": Boolean(url) && formatDuration((options.poll_s ?? 0) * 1000),
    "Past runs": `${options.runs} per DAG`,
    Include: options.include?.join(", ") || "All DAGs",
    Exclude: options.exclude?.join(", ") || undefined,
    "Attaches jobs to": options.attach_to?.join(", ") || undefined,
    "Source code": options.source_code ? "On" : "Off",
    Logs: options.full_logs ? "Full logs of failed tasks" : "Error and log tail",
    "CA certificate": Boolean(options.ca_certificate) && "Custom",
  };
  return (
    <Page
      title={name}
      breadcrumbs={[["Sources", "/sources"]]}
      badges={<SyncBadge source={source} />}
      description={url}
      actions={actions}
    >
      {testResult && <Notice tone={testResult.ok ? "success" : "danger"}>{testResult.message}</Notice>}
      <SyncStatus source={source} />
      <DeadLetterNotice source={source} />
      <InvalidInputNotice source={source} />
      {source.clock_skews.map((skew) => (
        <ClockSkewNotice key={skew.way} skew={skew} />
      ))}
      <div className="stats">
        <Stat
          label="DAGs"
          value={source.dag_count.toLocaleString()}
          caption={source.airflow_version && `on Airflow ${source.airflow_version}`}
          to={buildUrl("/pipelines", { source: name })}
        />
        {sync && <Stat label="Last sync" value={<Time at={sync.ended_at} />} />}
        <Stat label="Backlog" value={backlog.waiting.toLocaleString()} caption="events pending in the plugin" />
        <Stat
          label="Dropped"
          value={backlog.dropped.toLocaleString()}
          tone={backlog.dropped ? "danger" : undefined}
          caption="events discarded by the plugin"
        />
      </div>
      <div className="with-aside">
        <div className="stack">
          <IngestionMethods source={source} onEdit={() => setDialog("edit")} />
          <Slot name="source.panels" props={{ source: name }} />
        </div>
        <Card
          title="Settings"
          actions={
            <Button variant="ghost" permission="can_admin" onClick={() => setDialog("edit")}>
              Edit
            </Button>
          }
        >
          <DescriptionList items={settings} />
        </Card>
      </div>
      {dialog === "edit" && <SourceDialog source={source} onClose={() => setDialog(undefined)} />}
      {dialog === "remove" && <RemoveDialog source={source} onClose={() => setDialog(undefined)} />}
    </Page>
  );
}

function SyncStatus({ source: { sync } }: Props) {
  if (!sync) return null;
  const { status, done = 0, total = 0, error } = sync;
  return (
    <>
      {error && (
        <Notice
          tone={status === "partial" ? "warning" : "danger"}
          title={
            status === "partial" ? "The last sync was partial, so nothing was deactivated" : "The last sync failed"
          }
        >
          {error}
        </Notice>
      )}
      {status === "running" && total > 0 && (
        <Notice
          tone="accent"
          icon={RefreshCw}
          title={`Syncing runs: ${done.toLocaleString()} of ${formatCount(total, "DAG")}`}
        >
          <Progress value={done} total={total} label="Sync progress" />
        </Notice>
      )}
    </>
  );
}

function ClockSkewNotice({ skew }: { skew: Schema["ClockSkew"] }) {
  const offset = skew.offset_s || skew.last_offset_s;
  const difference = `${formatDuration(Math.abs(offset) * 1000)} ${offset > 0 ? "ahead of" : "behind"} Dagwatch's clock`;
  const method = skew.way ?? "check results";
  return (
    <Notice
      tone="warning"
      title={
        skew.offset_s ? `Airflow's clock is ${difference} (${method})` : `Timestamps were ${difference} (${method})`
      }
    >
      Dagwatch corrects the timestamps, so they differ from those in Airflow. Synchronize the clocks of the sender and
      the server. Last correction: <Time at={skew.last_corrected_at} />.
    </Notice>
  );
}

function RemoveDialog({ source: { name }, onClose }: Props & { onClose: () => void }) {
  const [confirmation, setConfirmation] = useState("");
  async function removeSource() {
    await api.DELETE("/api/v1/sources", { params: { query: { name } } });
    navigateTo("/sources");
  }
  return (
    <FormDialog
      title={`Remove ${name}?`}
      description="Its history and push tokens are permanently deleted from Dagwatch. Airflow itself is not changed."
      submitLabel="Remove source"
      variant="danger"
      disabled={confirmation !== name}
      onSubmit={removeSource}
      onClose={onClose}
    >
      <Field label="Type the source name to confirm">
        <input value={confirmation} onChange={(event) => setConfirmation(event.target.value)} autoComplete="off" />
      </Field>
    </FormDialog>
  );
}
