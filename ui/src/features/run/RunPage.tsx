import { NO_REFETCH, type Schema, useQuery } from "@/api/client";
import {
  AirflowButton,
  buildDagUrl,
  buildRunUrl,
  buildTaskUrl,
  Card,
  DescriptionList,
  ElapsedTime,
  LazyBoundary,
  LinkButton,
  Notice,
  Page,
  QueryBoundary,
  Slot,
  StateBadge,
  Tabs,
  Time,
  useFeatureTabs,
  useParams,
} from "@/components";
import { Code } from "@/components/Code";
import { DagPermissions } from "../dag/DagPermissions";
import { getRunRef, useRun } from "./queries";
import { isSimulated, RunType } from "./RunType";
import { CategoryBadge } from "./TryCause";

type Run = Schema["Run"];

export default function RunPage() {
  const { source = "", dag_id = "", run_id = "" } = useParams();
  return (
    <QueryBoundary query={useRun({ source, dag_id, run_id })}>
      {(run) => (
        <DagPermissions dag={run}>
          <RunView key={buildRunUrl(run)} run={run} />
        </DagPermissions>
      )}
    </QueryBoundary>
  );
}

function RunView({ run }: { run: Run }) {
  const { tabs, currentTab } = useFeatureTabs((feature) => feature.runTabs);
  const details = {
    Started: <Time at={run.started_at} absolute />,
    Ended: run.ended_at != null && <Time at={run.ended_at} absolute />,
    Duration: <ElapsedTime execution={run} />,
    "Logical date": run.logical_date != null && <Time at={run.logical_date} absolute />,
  };
  const isFirstTab = currentTab === tabs[0];
  return (
    <Page
      title={run.run_id}
      breadcrumbs={[
        ["Pipelines", "/pipelines"],
        [run.dag_id, buildDagUrl(run)],
      ]}
      badges={
        <>
          <StateBadge state={run.state} />
          <RunType run={run} />
        </>
      }
      description={<DescriptionList items={details} inline />}
      actions={
        <>
          {!isSimulated(run) && <AirflowButton url={run.airflow_url} />}
          {run.is_active && <Slot name="run.actions" props={run} />}
        </>
      }
      tabs={
        <Tabs
          currentId={currentTab.id}
          tabs={tabs.map(({ id, label }) => ({ id, label, to: buildRunUrl(run, { tab: id }) }))}
        />
      }
    >
      {!run.is_active && <Notice>This run was deleted from Airflow. Dagwatch retains its recorded history.</Notice>}
      {!run.is_complete && (
        <Notice tone="warning">This run has not been fully synced, so some task instances may be missing.</Notice>
      )}
      {isFirstTab && (
        <>
          <FailedTasks run={run} />
          <Slot name="run.notices" props={run} />
        </>
      )}
      <LazyBoundary key={currentTab.id}>
        <currentTab.component {...run} />
      </LazyBoundary>
      {isFirstTab && <Slot name="run.panels" props={run} />}
      {isFirstTab && Object.keys(run.conf ?? {}).length > 0 && (
        <Card title="Conf" flush>
          <Conf run={run} />
        </Card>
      )}
    </Page>
  );
}

type SourceTextJson = {
  parse: (text: string, reviver: (key: string, value: unknown, context: { source: string }) => unknown) => Run;
  rawJSON?: (text: string) => unknown;
};

/** Shows numbers as the server sent them. JavaScript would turn 1.0 into 1 and round large integers. */
function Conf({ run }: { run: Run }) {
  const text = useQuery("get", "/api/v1/run", { params: { query: getRunRef(run) }, parseAs: "text" }, NO_REFETCH).data;
  const { parse, rawJSON } = JSON as unknown as SourceTextJson;
  if (text === undefined) return null;
  const { conf } = parse(String(text), (_, value, context) =>
    rawJSON && typeof value === "number" ? rawJSON(context.source) : value,
  );
  return <Code text={JSON.stringify(conf, null, 2)} language="json" />;
}

function FailedTasks({ run }: { run: Run }) {
  const failedTries = useQuery("get", "/api/v1/task-instances", {
    params: { query: { ...getRunRef(run), state: "failed", latest_only: true, limit: 3 } },
  });
  return failedTries.data?.items.map((item) => (
    <Notice
      key={buildTaskUrl({ ...run, ...item })}
      tone="danger"
      title={`${item.task_id}${item.map_index < 0 ? "" : ` [${item.map_index}]`} ${item.is_timeout ? "timed out" : "failed"}`}
      action={
        <div className="row">
          <CategoryBadge taskTry={item} />
          <LinkButton to={buildTaskUrl({ ...run, ...item })}>View log</LinkButton>
        </div>
      }
    >
      {(item.cause ?? item.error) && <pre className="line-clamp">{item.cause ?? item.error}</pre>}
    </Notice>
  ));
}
