import { keepPreviousData } from "@tanstack/react-query";
import { PAGINATION_OPTIONS, type Schema, useInfiniteQuery } from "@/api/client";
import {
  buildRunUrl,
  Card,
  type DagRef,
  ElapsedTime,
  EmptyState,
  formatState,
  PagedTable,
  SelectFilter,
  Slot,
  StateBadge,
  Time,
  useParams,
} from "@/components";
import { RunType } from "../run/RunType";

function RunState({ run }: { run: Schema["Run"] }) {
  return (
    <span className="row">
      <StateBadge state={run.state} />
      {run.state === "running" && <Slot name="running.end" props={{ run, isSingleDag: true }} />}
    </span>
  );
}

export default function RunsTab(dag: DagRef) {
  const { state } = useParams();
  const runs = useInfiniteQuery(
    "get",
    "/api/v1/runs",
    { params: { query: { ...dag, state, limit: 50 } } },
    { ...PAGINATION_OPTIONS, placeholderData: keepPreviousData },
  );
  return (
    <Card
      title="Runs"
      flush
      actions={
        <SelectFilter
          name="state"
          label="State"
          options={["failed", "running", "queued", "success"]}
          formatOption={formatState}
        />
      }
    >
      <PagedTable
        query={runs}
        getRowKey={(run) => run.run_id}
        getRowUrl={buildRunUrl}
        emptyState={<EmptyState title={state ? "No runs in this state" : "No runs yet"} />}
        columns={[
          { title: "State", renderCell: (run) => <RunState run={run} /> },
          { title: "Started", renderCell: (run) => <Time at={run.started_at} absolute /> },
          { title: "Run ID", isFlexible: true, hideOnMobile: true, renderCell: (run) => <code>{run.run_id}</code> },
          { title: "Type", hideOnMobile: true, renderCell: (run) => <RunType run={run} /> },
          { title: "Duration", isNumeric: true, renderCell: (run) => <ElapsedTime execution={run} /> },
        ]}
      />
    </Card>
  );
}
