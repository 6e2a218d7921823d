import { Card, type DagRef, DescriptionList, QueryBoundary, Slot, Time } from "@/components";
import { Schedule } from "../pipelines/DagStatus";
import { useDag } from "./queries";

export default function SettingsTab(dagRef: DagRef) {
  return (
    <div className="with-aside">
      <div className="stack">
        <Slot name="dag.settings" props={dagRef} />
      </div>
      <Card title="Airflow configuration">
        <QueryBoundary query={useDag(dagRef)}>
          {(dag) => (
            <DescriptionList
              items={{
                Schedule: <Schedule dag={dag} />,
                "Time zone": dag.timezone,
                "Next run": <Time at={dag.next_run_at} absolute />,
                "Max active runs": dag.max_active_runs,
                Owners: dag.owners.join(", "),
                Tags: dag.tags.join(", "),
                File: dag.fileloc && <code>{dag.fileloc}</code>,
              }}
            />
          )}
        </QueryBoundary>
      </Card>
    </div>
  );
}
