import { Bug, MessageSquare, SquareFunction } from "lucide-react";
import { api, type Schema } from "@/api/client";
import { buildDagUrl, buildIncidentUrl, buildUrl, formatCount, type Params } from "@/components";

const PALETTE_LIMIT = 4;

export const formatTryCount = (count: number) => formatCount(count, "failed try", "failed tries");

export const buildCauseUrl = (cause_key: string, filters?: Params) => buildUrl("/error", { cause_key, ...filters });

/** A task that has failed opens its failed tries, and any other task is selected in the graph of its DAG. */
export const buildTaskMatchUrl = ({ source, dag_id, task_id, last_failed_at }: Schema["TaskMatch"]) =>
  last_failed_at
    ? buildUrl("/errors", { view: "tries", source, dag_id, task_id })
    : buildDagUrl({ source, dag_id }, { tab: "graph", task_id });

/** Returns the command palette's causes, tasks and incident notes. */
export async function searchErrors(q: string) {
  if (!q) return [];
  const params = { query: { q, limit: PALETTE_LIMIT } };
  const [causes, matches] = await Promise.all([
    api.GET("/api/v1/errors/causes", { params }),
    api.GET("/api/v1/errors/search", { params }),
  ]);
  // The palette identifies a result by its URL, so it lists one note for each incident.
  const notes = new Map(matches.data?.notes.toReversed().map((note) => [note.incident_id, note]));
  return [
    ...(causes.data?.items ?? []).map(({ cause_key, cause, try_count }) => ({
      to: buildCauseUrl(cause_key),
      label: cause,
      icon: Bug,
      caption: formatTryCount(try_count),
    })),
    ...(matches.data?.tasks ?? []).map((task) => ({
      to: buildTaskMatchUrl(task),
      label: `${task.dag_id} / ${task.task_id}`,
      icon: SquareFunction,
      caption: task.source,
    })),
    ...[...notes.values()].map(({ incident_id, text }) => ({
      to: buildIncidentUrl(incident_id),
      label: text,
      icon: MessageSquare,
      caption: `Incident ${incident_id}`,
    })),
  ];
}
