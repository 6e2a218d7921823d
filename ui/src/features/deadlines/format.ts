import { CircleCheck, CircleHelp, CircleX, Clock, TriangleAlert } from "lucide-react";
import type { Schema } from "@/api/client";

export type Deadline = Schema["Deadline"];

/** In descending order of urgency. */
export const DEADLINE_STATUSES = {
  missed: { label: "Missed", tone: "danger", icon: CircleX },
  at_risk: { label: "At risk", tone: "warning", icon: TriangleAlert },
  on_track: { label: "On track", tone: "info", icon: Clock },
  unknown: { label: "Unknown", tone: "neutral", icon: CircleHelp },
  met: { label: "Met", tone: "success", icon: CircleCheck },
} as const;

export const compareByUrgency = (a: Deadline, b: Deadline) =>
  Object.keys(DEADLINE_STATUSES).indexOf(a.status) - Object.keys(DEADLINE_STATUSES).indexOf(b.status) ||
  a.due_at.localeCompare(b.due_at);

export const formatTimeInZone = (timestamp: string, timeZone?: string) =>
  new Date(timestamp).toLocaleTimeString(undefined, { timeZone, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export const formatDateInZone = (timestamp: string | number, timeZone?: string) =>
  new Date(timestamp).toLocaleDateString(undefined, { timeZone, weekday: "short", day: "numeric", month: "short" });

export function formatRelativeDay(timestamp: string, timeZone?: string) {
  const dayIndex = [-1, 0, 1].findIndex(
    (days) => formatDateInZone(Date.now() + days * 86_400_000, timeZone) === formatDateInZone(timestamp, timeZone),
  );
  return ["yesterday", "today", "tomorrow"][dayIndex] ?? formatDateInZone(timestamp, timeZone);
}

export function formatForecastRange(from: string, to: string, timeZone?: string) {
  const [first, last] = [formatTimeInZone(from, timeZone), formatTimeInZone(to, timeZone)];
  return first === last ? "within one minute" : `likely ${first} to ${last}`;
}

export const formatTarget = ({ dataset, dag_id, task_id }: Deadline) =>
  dataset?.name ?? (task_id ? `${task_id} in ${dag_id}` : dag_id);

export const formatSchedule = ({ cron, days, at, timezone, holidays }: Deadline) =>
  `${cron ? `at ${cron}` : `${days === "weekdays" ? "on weekdays" : "every day"} by ${at}`} (${timezone})${holidays ? `, except on the holidays of ${holidays}` : ""}`;
