import {
  CalendarClock,
  CirclePause,
  CircleX,
  ClockAlert,
  FileWarning,
  Hourglass,
  type LucideIcon,
  ServerCrash,
  TableProperties,
  Timer,
  TrendingUp,
} from "lucide-react";
import type { Schema } from "@/api/client";

/** The short label and the icon of each alert kind. */
export const ALERT_KINDS: Record<Schema["AlertView"]["kind"], { label: string; icon: LucideIcon }> = {
  source_down: { label: "Source down", icon: ServerCrash },
  scheduler_down: { label: "Scheduler down", icon: ServerCrash },
  queue_stalled: { label: "Queue stalled", icon: Hourglass },
  import_error: { label: "Import error", icon: FileWarning },
  task_failed: { label: "Task failed", icon: CircleX },
  dag_failed: { label: "Run failed", icon: CircleX },
  execution_status: { label: "Run failed", icon: CircleX },
  auto_paused: { label: "Paused by Airflow", icon: CirclePause },
  unpause_failed: { label: "Unpause failed", icon: CirclePause },
  check_failed: { label: "Check failed", icon: TableProperties },
  stuck_queued: { label: "Stuck in the queue", icon: Hourglass },
  overrun: { label: "Running too long", icon: Timer },
  missed_run: { label: "Missed run", icon: ClockAlert },
  freshness: { label: "Late run", icon: ClockAlert },
  execution_time: { label: "Duration anomaly", icon: Timer },
  job_duration: { label: "Duration anomaly", icon: Timer },
  queue_time: { label: "Long queue time", icon: Hourglass },
  deadline_missed: { label: "Deadline missed", icon: CalendarClock },
  deadline_at_risk: { label: "Deadline at risk", icon: CalendarClock },
  check_warning: { label: "Check warning", icon: TableProperties },
  creep: { label: "Duration trend", icon: TrendingUp },
};
