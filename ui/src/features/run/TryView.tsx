import { ScrollText } from "lucide-react";
import { useEffect, useRef } from "react";
import { NO_REFETCH, type Schema, useQuery } from "@/api/client";
import {
  AirflowButton,
  buildDagUrl,
  buildTaskUrl,
  Card,
  CopyButton,
  DescriptionList,
  Duration,
  ElapsedTime,
  EmptyState,
  formatBytes,
  LinkButton,
  Page,
  QueryBoundary,
  SearchFilter,
  Slot,
  StateBadge,
  StateIcon,
  Tabs,
  Time,
  toMs,
  useParams,
} from "@/components";
import { Log } from "@/components/Log";
import { useTasks } from "../dag/queries";
import { getTaskDetails } from "../dag/taskDetails";
import { getRunRef } from "./queries";
import { isSimulated, RunType } from "./RunType";
import { TimeoutBadge } from "./TimeoutBadge";
import { TryCause } from "./TryCause";

type Props = { run: Schema["Run"]; taskTry: Schema["TaskTry"] };

// A rescheduled or deferred try can resume and pause again between two polls of its state.
const IN_PROGRESS_STATES = [
  "running",
  "up_for_reschedule",
  "deferred",
  "awaiting_input",
  "restarting",
  "scheduled",
  "queued",
];

export function TryView({
  run,
  taskTry,
  tries,
  breadcrumbs,
}: Props & { tries: Schema["TaskTry"][]; breadcrumbs: [string, string][] }) {
  const { task_id, map_index, try_number, queued_at, started_at, peak_memory_bytes } = taskTry;
  const task = useTasks(run, true).data?.items.find((item) => item.task_id === task_id);
  const slotProps = { ...getRunRef(run), run_type: run.run_type, task_id, map_index, try_number, state: taskTry.state };
  const tabs = tries
    .toSorted((a, b) => Number(a.is_latest) - Number(b.is_latest))
    .map((item) => ({
      id: String(item.try_number),
      to: buildTaskUrl({ ...run, ...item }),
      label: (
        <>
          <StateIcon state={item.state} /> {item.try_number ? `Try ${item.try_number}` : "Not run"}
        </>
      ),
    }));
  const details = {
    Started: <Time at={started_at} absolute />,
    Duration: <ElapsedTime execution={taskTry} />,
    "Queue time":
      queued_at && started_at && toMs(queued_at) <= toMs(started_at) ? (
        <Duration ms={toMs(started_at) - toMs(queued_at)} />
      ) : undefined,
    Worker: taskTry.hostname ?? undefined,
    "Peak memory": peak_memory_bytes != null && formatBytes(peak_memory_bytes),
  };
  return (
    <Page
      title={map_index < 0 ? task_id : `${task_id} [${map_index}]`}
      breadcrumbs={map_index < 0 ? breadcrumbs : [...breadcrumbs, [task_id, buildTaskUrl({ ...run, task_id })]]}
      badges={
        <>
          <StateBadge state={taskTry.state} />
          {taskTry.is_timeout && <TimeoutBadge />}
          {isSimulated(run) && <RunType run={run} />}
        </>
      }
      description={<DescriptionList items={details} inline />}
      actions={
        <>
          {!isSimulated(run) && <AirflowButton url={taskTry.airflow_url} />}
          {run.is_active && <Slot name="task.actions" props={slotProps} />}
        </>
      }
      tabs={tabs.length > 1 && <Tabs tabs={tabs} currentId={String(try_number)} />}
    >
      <TryCause taskTry={taskTry} />
      <TryLog key={buildTaskUrl(slotProps)} run={run} taskTry={taskTry} />
      <Slot name="task.panels" props={slotProps} />
      {task && (
        <Card
          title="Task"
          actions={
            <LinkButton variant="ghost" to={buildDagUrl(run, { tab: "metrics", task_id })}>
              Metrics
            </LinkButton>
          }
        >
          <DescriptionList items={{ ...getTaskDetails(task), Pool: taskTry.pool ?? task.pool }} inline />
        </Card>
      )}
    </Page>
  );
}

function TryLog({ run, taskTry: { task_id, map_index, try_number, state } }: Props) {
  // Each request may reach Airflow, so the log is polled only while the try is in progress, and refetched when `state` changes.
  const log = useQuery(
    "get",
    "/api/v1/log",
    { params: { query: { ...getRunRef(run), task_id, map_index, try_number } } },
    IN_PROGRESS_STATES.includes(state ?? "") ? {} : NO_REFETCH,
  );
  const fetchedState = useRef(state);
  useEffect(() => {
    if (fetchedState.current !== state) log.refetch();
    fetchedState.current = state;
  }, [state, log.refetch]);
  const { find } = useParams();
  const { text, note, is_start_cut, is_end_cut, cause_line, excerpt_lines } = log.data ?? {};
  const truncationNotes = [
    is_start_cut && "The start of the log is truncated.",
    is_end_cut && "The end of the log is truncated.",
  ];
  return (
    <Card
      title="Log"
      caption={text && [note, ...truncationNotes].filter(Boolean).join(" ")}
      flush
      actions={
        text && (
          <>
            <SearchFilter name="find" label="Filter lines" />
            <CopyButton text={text} />
          </>
        )
      }
    >
      <QueryBoundary query={log}>
        {() =>
          text ? (
            <Log
              text={text}
              filter={find}
              excerptLines={excerpt_lines}
              causeLine={cause_line}
              maxHeight="max(320px, 100dvh - 400px)"
            />
          ) : (
            <EmptyState icon={ScrollText} title="No log">
              {note}
            </EmptyState>
          )
        }
      </QueryBoundary>
    </Card>
  );
}
