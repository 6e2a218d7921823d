import { FileWarning, Plus, Server } from "lucide-react";
import { type Schema, useQuery } from "@/api/client";
import {
  buildRunUrl,
  buildUrl,
  Card,
  ElapsedTime,
  EmptyState,
  formatCount,
  formatPercent,
  Link,
  LinkButton,
  Page,
  QueryBoundary,
  ShowAllTeamsButton,
  Slot,
  Stat,
  StateIcon,
  useIsGlobalAdmin,
  useSelectedTeam,
  useSession,
} from "@/components";
import { ErrorText } from "@/components/Log";
import { IncidentList } from "../incidents/IncidentList";
import { NoOpenIncidents } from "../incidents/Incidents";
import { useOpenIncidents } from "../incidents/OpenIncidentCount";
import { SimulatedBadge } from "../run/RunType";
import { RunsByHour } from "./RunsByHour";
import "./overview.css";

const MAX_INCIDENT_ROWS = 6;

export default function Overview() {
  const overview = useQuery("get", "/api/v1/overview");
  const incidents = useOpenIncidents();
  const sources = useQuery("get", "/api/v1/dag-facets").data?.sources;
  if (sources?.length === 0)
    return (
      <Page title="Overview">
        <NoSources />
      </Page>
    );
  return (
    <Page
      title="Overview"
      badges={Boolean(overview.data?.simulated_24h) && <SimulatedBadge>Includes simulated history</SimulatedBadge>}
    >
      <Card
        title="Open incidents"
        flush
        actions={
          <LinkButton variant="ghost" to="/incidents">
            View all
          </LinkButton>
        }
      >
        <QueryBoundary query={incidents}>
          {({ items, next }) => (
            <>
              {items.length ? <IncidentList incidents={items.slice(0, MAX_INCIDENT_ROWS)} /> : <NoOpenIncidents />}
              {items.length > MAX_INCIDENT_ROWS && (
                <Link href="/incidents" className="button ghost show-more">
                  {items.length - MAX_INCIDENT_ROWS}
                  {next && "+"} more
                </Link>
              )}
            </>
          )}
        </QueryBoundary>
      </Card>
      <QueryBoundary query={overview}>
        {(data) => (
          <>
            <OverviewStats overview={data} />
            <div className="overview-columns">
              <RunsByHour hours={data.hours} />
              <RunningRuns overview={data} />
            </div>
            <Slot name="overview.panels" props={{}} />
            <ImportErrors files={data.import_errors} />
          </>
        )}
      </QueryBoundary>
    </Page>
  );
}

function NoSources() {
  const isAdmin = useIsGlobalAdmin();
  const selectedTeam = useSelectedTeam();
  const { permissions } = useSession();
  if (selectedTeam || !permissions.length)
    return (
      <EmptyState title="No DAGs" action={<ShowAllTeamsButton />}>
        No DAG matches {selectedTeam ? "this team" : "your teams"} yet.
      </EmptyState>
    );
  return (
    <EmptyState
      tone="accent"
      icon={Server}
      title="Connect your first Airflow instance"
      action={
        isAdmin && (
          <LinkButton variant="primary" icon={Plus} to="/sources?add=1">
            Add source
          </LinkButton>
        )
      }
    >
      {isAdmin
        ? "Dagwatch polls Airflow's REST API, or receives events from its Airflow plugin. The first sync imports past runs."
        : "An administrator must add a source first."}
    </EmptyState>
  );
}

type Props = { overview: Schema["Overview"] };

function OverviewStats({ overview: { dags, paused, failing, running, runs_24h, failed_24h } }: Props) {
  const buildStateUrl = (state: string) => buildUrl("/pipelines", { state });
  return (
    <div className="stats">
      <Stat
        label="Failing"
        value={failing.toLocaleString()}
        tone={failing ? "danger" : undefined}
        caption="last run failed"
        to={buildStateUrl("failed")}
      />
      <Stat label="Running" value={running.toLocaleString()} caption="now" to={buildStateUrl("running")} />
      <Stat label="DAGs" value={dags.toLocaleString()} caption={`${paused.toLocaleString()} paused`} to="/pipelines" />
      <Stat
        label="Runs in 24 hours"
        value={runs_24h.toLocaleString()}
        caption={
          failed_24h ? `${failed_24h.toLocaleString()} failed (${formatPercent(failed_24h / runs_24h)})` : "none failed"
        }
      />
    </div>
  );
}

function RunningRuns({ overview: { running, running_runs } }: Props) {
  return (
    <Card
      title="Running now"
      caption={running > running_runs.length && `The ${running_runs.length} longest of ${running}`}
      flush
    >
      {!running && <p className="empty muted">No runs are in progress.</p>}
      <div className="list overview-list">
        {running_runs.map((run) => (
          <Link key={buildRunUrl(run)} href={buildRunUrl(run)} className="list-item" title={run.run_id} data-row>
            <StateIcon state={run.state} />
            <strong className="grow truncate">{run.dag_id}</strong>
            <span className="muted">
              <ElapsedTime execution={run} />
            </span>
            <Slot name="running.end" props={{ run }} />
          </Link>
        ))}
      </div>
    </Card>
  );
}

function ImportErrors({ files }: { files: Schema["Overview"]["import_errors"] }) {
  if (!files.length) return null;
  return (
    <Card title="Import errors" caption={`Airflow cannot import ${formatCount(files.length, "file")}`} flush>
      <div className="list overview-list">
        {files.map(({ source, fileloc, error }) => (
          <details key={source + fileloc} className="import-error">
            <summary className="list-item">
              <FileWarning className="tone-text" data-tone="danger" />
              <code className="grow truncate">{fileloc}</code>
              <span className="muted small">{source}</span>
            </summary>
            <ErrorText text={error} />
          </details>
        ))}
      </div>
    </Card>
  );
}
