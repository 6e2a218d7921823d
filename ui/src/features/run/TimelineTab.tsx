import type { Schema } from "@/api/client";
import {
  buildTaskUrl,
  Card,
  ElapsedTime,
  EmptyState,
  formatDuration,
  formatState,
  isInProgress,
  QueryBoundary,
  type RunRef,
  Tag,
  toMs,
} from "@/components";
import { useCriticalPath } from "../deadlines/queries";
import { Gantt, type GanttRow, type GanttSpan } from "./Gantt";
import { countInstances, getRunRef, type RunTask, useRunTasks } from "./queries";

function buildSpans(name: string, state: string | null, startedAt: string | null, endedAt: string | null): GanttSpan[] {
  const isOpen = state === "queued" || isInProgress(state);
  if (!startedAt || (!endedAt && !isOpen) || (endedAt && toMs(endedAt) < toMs(startedAt))) return [];
  const title = endedAt ? `${name}: ${formatDuration(toMs(endedAt) - toMs(startedAt))}` : name;
  return [{ title, state, startMs: toMs(startedAt), endMs: endedAt ? toMs(endedAt) : null }];
}

function buildRow(run: RunRef, item: RunTask): GanttRow {
  const { task_id, state, try_number, queued_at, started_at, ended_at, mapped_states, earlier_tries, idle_spans } =
    item;
  // A mapped task is shown as running while any instance runs, even if another has failed.
  const displayState = mapped_states?.running ? "running" : state;
  return {
    label: task_id,
    to: buildTaskUrl({ ...getRunRef(run), task_id }),
    state,
    badge: mapped_states ? (
      <Tag>×{countInstances(item).toLocaleString()}</Tag>
    ) : (
      try_number > 1 && <Tag>try {try_number}</Tag>
    ),
    duration: <ElapsedTime execution={{ ...item, state: displayState }} />,
    spans: [
      ...earlier_tries.flatMap((previousTry) =>
        buildSpans(
          `Try ${previousTry.try_number}, ${formatState(previousTry.state).toLowerCase()}`,
          previousTry.state,
          previousTry.started_at,
          previousTry.ended_at,
        ),
      ),
      ...(started_at || state === "queued" ? buildSpans("Queued", "queued", queued_at, started_at) : []),
      // A mapped task's bar is split by the periods in which none of its instances ran.
      ...[started_at, ...idle_spans.map((span) => span.ended_at)].flatMap((start, index) =>
        buildSpans(formatState(displayState), displayState, start, idle_spans[index]?.started_at ?? ended_at),
      ),
      ...idle_spans.flatMap((span) => buildSpans("No instance running", "queued", span.started_at, span.ended_at)),
    ],
  };
}

function formatCriticalPathSummary({ seconds, usual_seconds }: Schema["CriticalTask"]) {
  const formatSeconds = (value = 0) => formatDuration(Math.round(value) * 1000);
  const phases = (["queue", "sensors", "retries", "work"] as const)
    .filter((phase) => seconds[phase])
    .map(
      (phase) =>
        `${phase === "work" ? "execution" : phase} ${formatSeconds(seconds[phase])}${usual_seconds ? ` (baseline ${formatSeconds(usual_seconds[phase])})` : ""}`,
    );
  return `On the critical path: ${phases.join(", ")}`;
}

export default function TimelineTab(run: RunRef) {
  const criticalPathSummaries = new Map(
    useCriticalPath(run).data?.tasks.map((task) => [task.task_id, formatCriticalPathSummary(task)]),
  );
  return (
    <Card flush>
      <QueryBoundary query={useRunTasks(run)}>
        {(items) =>
          items.length ? (
            <Gantt
              rows={items.map((item) => ({
                ...buildRow(run, item),
                criticalPathSummary: criticalPathSummaries.get(item.task_id),
              }))}
            />
          ) : (
            <EmptyState title="No task instances yet" />
          )
        }
      </QueryBoundary>
    </Card>
  );
}
