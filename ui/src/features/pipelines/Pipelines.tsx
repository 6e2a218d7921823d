import { keepPreviousData } from "@tanstack/react-query";
import { SearchX, Workflow } from "lucide-react";
import { PAGINATION_OPTIONS, type Schema, useInfiniteQuery, useQuery } from "@/api/client";
import {
  buildDagUrl,
  Card,
  type Column,
  EmptyState,
  EmptyValue,
  formatPercent,
  getItems,
  LinkButton,
  Page,
  PagedTable,
  SearchFilter,
  SelectFilter,
  Slot,
  StateIcon,
  Tag,
  Time,
  useParams,
} from "@/components";
import { ALERT_KINDS } from "../incidents/alertKinds";
import { SimulatedBadge } from "../run/RunType";
import { DagStatus, hasSimulatedRuns, Schedule } from "./DagStatus";
import { formatPause } from "./PauseDetails";
import { RecentRuns } from "./RecentRuns";

type Dag = Schema["Dag"];

const STATE_LABELS = {
  failed: "Failing",
  running: "Running",
  success: "Succeeding",
  paused: "Paused",
  inactive: "Removed",
};
type State = keyof typeof STATE_LABELS;

const MAX_VISIBLE_TAGS = 3;

type DagNameProps = { dag: Dag; alert?: Schema["AlertingDag"]; showSource: boolean };

function DagName({ dag, alert, showSource }: DagNameProps) {
  const kind = alert && ALERT_KINDS[alert.kind];
  return (
    <div className="row pipeline">
      {kind ? (
        <span className="state-icon" data-tone="danger">
          <kind.icon />
        </span>
      ) : (
        <StateIcon state={dag.recent_runs[0]?.state} />
      )}
      <div className="grow">
        <div className="row">
          <strong className="truncate">{dag.dag_id}</strong>
          <DagStatus dag={dag} />
          <span className="row desktop-only pipeline-tags">
            {dag.tags.slice(0, MAX_VISIBLE_TAGS).map((tag) => (
              <Tag key={tag}>{tag}</Tag>
            ))}
          </span>
        </div>
        <div className="muted small truncate">
          {kind && (
            <>
              <strong className="tone-text" data-tone="danger" title={alert.summary}>
                {alert.cause ?? kind.label}
              </strong>{" "}
              ·{" "}
            </>
          )}
          {[showSource && dag.source, dag.owners.join(", ") || "no owner"].filter(Boolean).join(" · ")}
        </div>
        {dag.is_active && dag.pause && (
          <div className="muted small truncate" title={formatPause(dag.pause)}>
            {formatPause(dag.pause)}
          </div>
        )}
      </div>
    </div>
  );
}

const COLUMNS: Column<Dag>[] = [
  { title: "Recent runs", renderCell: (dag) => <RecentRuns dag={dag} runs={dag.recent_runs} /> },
  {
    title: "Success rate",
    isNumeric: true,
    hideOnMobile: true,
    renderCell: (dag) => (dag.success_rate == null ? <EmptyValue /> : formatPercent(dag.success_rate)),
  },
  {
    title: "Schedule",
    hideOnMobile: true,
    renderCell: (dag) => (
      <div className="truncate pipeline-schedule">
        <Schedule dag={dag} />
      </div>
    ),
  },
  { title: "Last run", hideOnMobile: true, renderCell: (dag) => <Time at={dag.recent_runs[0]?.started_at} /> },
  {
    title: "Next run",
    hideOnMobile: true,
    renderCell: (dag) => <Time at={dag.is_paused || !dag.is_active ? null : dag.next_run_at} />,
  },
];

export default function Pipelines() {
  const { q, source, tag, owner, state } = useParams();
  const query = { q, source, tag, owner, state: state as State | undefined };
  const dags = useInfiniteQuery(
    "get",
    "/api/v1/dags",
    { params: { query: { ...query, limit: 50 } } },
    { ...PAGINATION_OPTIONS, placeholderData: keepPreviousData },
  );
  const { sources = [], tags = [], owners = [] } = useQuery("get", "/api/v1/dag-facets").data ?? {};
  const alerts = new Map(
    useQuery("get", "/api/v1/alerting-dags").data?.items.map((alert) => [buildDagUrl(alert), alert]),
  );
  const emptyState = Object.values(query).some(Boolean) ? (
    <EmptyState
      icon={SearchX}
      title="No matching DAGs"
      action={<LinkButton to="/pipelines">Clear filters</LinkButton>}
    />
  ) : (
    <EmptyState icon={Workflow} title="No DAGs yet" action={<LinkButton to="/sources">Go to sources</LinkButton>}>
      DAGs appear here after data is received from a source.
    </EmptyState>
  );
  return (
    <Page
      title="Pipelines"
      badges={getItems(dags.data).some(hasSimulatedRuns) && <SimulatedBadge>Includes simulated history</SimulatedBadge>}
      actions={
        <Slot name="pipelines.actions" props={{ source: source ?? (sources.length === 1 ? sources[0] : undefined) }} />
      }
    >
      <div className="row wrap">
        <SearchFilter label="Search DAGs" />
        <SelectFilter
          name="state"
          label="State"
          options={Object.keys(STATE_LABELS)}
          formatOption={(option) => STATE_LABELS[option as State]}
        />
        <SelectFilter name="source" label="Source" options={sources} />
        <SelectFilter name="tag" label="Tag" options={tags} />
        <SelectFilter name="owner" label="Owner" options={owners} />
      </div>
      <Card flush>
        <PagedTable
          query={dags}
          getRowKey={buildDagUrl}
          getRowUrl={buildDagUrl}
          emptyState={emptyState}
          columns={[
            {
              title: "DAG",
              renderCell: (dag) => (
                <DagName dag={dag} alert={alerts.get(buildDagUrl(dag))} showSource={sources.length > 1} />
              ),
            },
            ...COLUMNS,
          ]}
        />
      </Card>
    </Page>
  );
}
