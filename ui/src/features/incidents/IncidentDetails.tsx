import { useState } from "react";
import { PAGINATION_OPTIONS, type Schema, useInfiniteQuery } from "@/api/client";
import {
  Badge,
  Button,
  buildDagUrl,
  buildRunUrl,
  buildSourceUrl,
  buildTaskUrl,
  buildUrl,
  Card,
  type Column,
  DescriptionList,
  EmptyValue,
  formatCount,
  Link,
  LinkButton,
  PagedTable,
  Table,
  Time,
  toSentenceCase,
} from "@/components";
import { ErrorText, Log } from "@/components/Log";
import { TaskTimeoutBadge } from "../run/TimeoutBadge";
import { ALERT_KINDS } from "./alertKinds";

type Incident = Schema["IncidentDetail"];
type Alert = Incident["alerts"][number];

const INITIAL_ALERT_COUNT = 100;

const buildDatasetUrl = ({ namespace, name }: { namespace: string; name: string }) =>
  buildUrl("/dataset", { namespace, name });

function getTaskRef({ source, dag_id, run_id, task_id, map_index, try_number }: Alert) {
  return source && dag_id && run_id && task_id ? { source, dag_id, run_id, task_id, map_index, try_number } : undefined;
}

/** Returns the URLs of the source, DAG, run, task and dataset that `alert` refers to. */
function buildAlertUrls(alert: Alert) {
  const { source, dag_id, run_id, dataset } = alert;
  const dag = source && dag_id ? { source, dag_id } : undefined;
  const task = getTaskRef(alert);
  return {
    source: source ? buildSourceUrl(source) : undefined,
    dag: dag && buildDagUrl(dag),
    run: dag && run_id ? buildRunUrl({ ...dag, run_id }) : undefined,
    task: task && buildTaskUrl(task),
    dataset: dataset ? buildDatasetUrl(dataset) : undefined,
  };
}

export function IncidentCause({ incident }: { incident: Incident }) {
  const { alerts, summary, error, category, excerpt, log_tail, recurrence } = incident;
  const cause = alerts[0];
  if (!cause) return null;
  const urls = buildAlertUrls(cause);
  const task = getTaskRef(cause);
  const renderLink = (url?: string, name?: string | null) =>
    url && (
      <Link className="link" href={url}>
        {name}
      </Link>
    );
  const details = {
    Task: renderLink(urls.task, cause.task_id),
    Dataset: renderLink(urls.dataset, cause.dataset?.name),
    DAG: renderLink(urls.dag, cause.dag_id),
    Run: renderLink(urls.run, cause.run_id),
    Source: renderLink(urls.source, cause.source),
  };
  return (
    <>
      <Card
        title="Cause"
        actions={
          <>
            {task && <TaskTimeoutBadge task={task} />}
            {category && category !== "unknown" && <Badge>{toSentenceCase(category)}</Badge>}
          </>
        }
      >
        {incident.cause && <ErrorText text={incident.cause} />}
        {summary !== incident.cause && <p className="incident-summary">{summary}</p>}
        {recurrence && <p>{recurrence}</p>}
        <DescriptionList items={details} inline />
        {error && error.trim() !== incident.cause && (
          <details>
            <summary className="muted">The error as it was reported</summary>
            <ErrorText text={error} />
          </details>
        )}
      </Card>
      {log_tail && (
        <Card
          title={excerpt.length ? "Log excerpt" : "Log tail"}
          flush
          actions={
            urls.task && (
              <LinkButton variant="ghost" to={urls.task}>
                View log
              </LinkButton>
            )
          }
        >
          {excerpt.length ? <LogExcerpt lines={excerpt} /> : <Log text={log_tail} maxHeight={260} />}
        </Card>
      )}
    </>
  );
}

function LogExcerpt({ lines }: { lines: Incident["excerpt"] }) {
  return (
    <section className="log log-excerpt mono" aria-label="Log excerpt">
      {lines.map(({ number, text, is_cause }) => (
        <div key={number} data-line={number} data-tone={is_cause ? "danger" : undefined}>
          {text}
        </div>
      ))}
    </section>
  );
}

const OWNERS_COLUMN = {
  title: "Owners",
  renderCell: (row: { owners: string[] }) => row.owners.join(", ") || <EmptyValue />,
};

export function IncidentImpact({ incident }: { incident: Incident }) {
  const { dags, datasets } = incident;
  return (
    <>
      {dags.length > 0 && (
        <Card title="Affected DAGs" caption={dags.length} flush>
          <Table
            rows={dags}
            getRowKey={buildDagUrl}
            getRowUrl={buildDagUrl}
            columns={[
              { title: "DAG", renderCell: (dag) => <strong>{dag.dag_id}</strong> },
              { title: "Source", renderCell: (dag) => dag.source, hideOnMobile: true },
              OWNERS_COLUMN,
              {
                title: "Impact",
                renderCell: (dag) =>
                  dag.is_alerting ? (
                    <Badge tone="danger">Alerting</Badge>
                  ) : (
                    <Badge>{dag.has_alert ? "Alerted" : "Downstream"}</Badge>
                  ),
              },
            ]}
          />
        </Card>
      )}
      {datasets.length > 0 && (
        <Card title="Affected datasets" caption={datasets.length} flush>
          <Table
            rows={datasets}
            getRowKey={buildDatasetUrl}
            getRowUrl={buildDatasetUrl}
            columns={[
              { title: "Dataset", renderCell: (dataset) => <strong>{dataset.name}</strong> },
              { title: "Namespace", renderCell: (dataset) => dataset.namespace, hideOnMobile: true },
              OWNERS_COLUMN,
            ]}
          />
        </Card>
      )}
      <IncidentAlerts incident={incident} />
    </>
  );
}

function AlertState({ alert, isIncidentOpen }: { alert: Alert; isIncidentOpen: boolean }) {
  if (alert.cleared_at) return <Badge title={alert.clear_reason ?? undefined}>Cleared</Badge>;
  if (!isIncidentOpen) return <Badge>Not cleared</Badge>;
  return alert.is_silenced ? <Badge tone="warning">Silenced</Badge> : <Badge tone="danger">Firing</Badge>;
}

function IncidentAlerts({ incident: { id, status, alerts, alert_count } }: { incident: Incident }) {
  const [isPaged, setPaged] = useState(false);
  const pagedAlerts = useInfiniteQuery(
    "get",
    "/api/v1/incidents/{incident_id}/alerts",
    { params: { path: { incident_id: id } } },
    { ...PAGINATION_OPTIONS, enabled: isPaged },
  );
  const columns: Column<Alert>[] = [
    {
      title: "Alert",
      renderCell: ({ kind, dag_id, task_id, subject, source, summary, cause }) => (
        <>
          <strong>{ALERT_KINDS[kind].label}</strong>{" "}
          {[dag_id, task_id].filter(Boolean).join(" › ") || subject || source}
          <div className="muted truncate" title={cause ?? summary}>
            {cause ?? summary}
          </div>
        </>
      ),
    },
    {
      title: "Occurrences",
      renderCell: ({ repeats }) => (repeats ? formatCount(repeats + 1, "time") : "Once"),
      hideOnMobile: true,
    },
    { title: "Since", renderCell: (alert) => <Time at={alert.since} />, hideOnMobile: true },
    { title: "State", renderCell: (alert) => <AlertState alert={alert} isIncidentOpen={status === "open"} /> },
  ];
  const tableProps = {
    columns,
    getRowKey: (alert: Alert) => alert.id,
    getRowUrl: (alert: Alert) => {
      const { task, run, dataset, dag, source } = buildAlertUrls(alert);
      return task ?? run ?? dataset ?? dag ?? source ?? "/incidents";
    },
  };
  return (
    <Card title="Alerts" caption={alert_count} flush>
      {isPaged ? (
        <PagedTable query={pagedAlerts} {...tableProps} />
      ) : (
        <Table rows={alerts.slice(0, INITIAL_ALERT_COUNT)} {...tableProps} />
      )}
      {!isPaged && alert_count > INITIAL_ALERT_COUNT && (
        <Button className="show-more" variant="ghost" onClick={() => setPaged(true)}>
          Show more
        </Button>
      )}
    </Card>
  );
}
