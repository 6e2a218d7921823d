import type { Schema } from "@/api/client";
import {
  AirflowButton,
  buildDagUrl,
  buildSourceUrl,
  buildUrl,
  DescriptionList,
  formatPercent,
  LazyBoundary,
  Link,
  OwningTeamsContext,
  Page,
  QueryBoundary,
  Slot,
  Tabs,
  Tag,
  Time,
  useFeatureTabs,
  useParams,
} from "@/components";
import { DagStatus, hasSimulatedRuns, Schedule } from "../pipelines/DagStatus";
import { PauseNotice } from "../pipelines/PauseDetails";
import { SimulatedBadge } from "../run/RunType";
import { useDag } from "./queries";

export default function DagPage() {
  const { source = "", dag_id = "" } = useParams();
  return (
    <QueryBoundary query={useDag({ source, dag_id })}>
      {(dag) => (
        <OwningTeamsContext value={dag.teams}>
          <DagView key={buildDagUrl(dag)} dag={dag} />
        </OwningTeamsContext>
      )}
    </QueryBoundary>
  );
}

function DagView({ dag }: { dag: Schema["Dag"] }) {
  const { tabs, currentTab } = useFeatureTabs((feature) => feature.dagTabs);
  const details = {
    Schedule: <Schedule dag={dag} />,
    "Next run": !dag.is_paused && dag.is_active && dag.next_run_at != null && <Time at={dag.next_run_at} />,
    "Success rate": dag.success_rate != null && formatPercent(dag.success_rate),
    Team: dag.teams.join(", ") || undefined,
    Owner: dag.owners.join(", ") || undefined,
    Source: <Link href={buildSourceUrl(dag.source)}>{dag.source}</Link>,
  };
  return (
    <Page
      title={dag.dag_id}
      breadcrumbs={[["Pipelines", "/pipelines"]]}
      badges={
        <>
          <DagStatus dag={dag} />
          {hasSimulatedRuns(dag) && <SimulatedBadge>Simulated history</SimulatedBadge>}
          {dag.tags.map((tag) => (
            <Link key={tag} className="row" href={buildUrl("/pipelines", { tag })}>
              <Tag>{tag}</Tag>
            </Link>
          ))}
        </>
      }
      description={
        <>
          {dag.description && <p>{dag.description}</p>}
          <DescriptionList items={details} inline />
        </>
      }
      actions={
        <>
          <AirflowButton url={dag.airflow_url} />
          <Slot name="dag.actions" props={dag} />
        </>
      }
      tabs={
        <Tabs
          currentId={currentTab.id}
          tabs={tabs.map(({ id, label }) => ({ id, label, to: buildDagUrl(dag, { tab: id }) }))}
        />
      }
    >
      {dag.is_active && <PauseNotice pause={dag.pause} />}
      {currentTab === tabs[0] && <Slot name="dag.notices" props={dag} />}
      <LazyBoundary key={currentTab.id}>
        <currentTab.component source={dag.source} dag_id={dag.dag_id} />
      </LazyBoundary>
    </Page>
  );
}
