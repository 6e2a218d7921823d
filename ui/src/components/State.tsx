import {
  CircleArrowUp,
  CircleCheck,
  CircleDashed,
  CircleMinus,
  CircleOff,
  CirclePause,
  CircleX,
  Clock,
  Hourglass,
  LoaderCircle,
  type LucideIcon,
  RotateCw,
} from "lucide-react";
import type { ReactNode } from "react";
import { toSentenceCase } from "./format";
import "./state.css";

export type Tone = "success" | "danger" | "warning" | "info" | "neutral" | "accent";
type Appearance = { tone: Tone; icon: LucideIcon };

const STATE_APPEARANCES: Record<string, Appearance> = {
  success: { tone: "success", icon: CircleCheck },
  failed: { tone: "danger", icon: CircleX },
  upstream_failed: { tone: "warning", icon: CircleArrowUp },
  running: { tone: "info", icon: LoaderCircle },
  restarting: { tone: "warning", icon: RotateCw },
  up_for_retry: { tone: "warning", icon: RotateCw },
  up_for_reschedule: { tone: "info", icon: Hourglass },
  deferred: { tone: "info", icon: Hourglass },
  queued: { tone: "neutral", icon: Clock },
  scheduled: { tone: "neutral", icon: Clock },
  skipped: { tone: "neutral", icon: CircleMinus },
  removed: { tone: "neutral", icon: CircleOff },
  paused: { tone: "neutral", icon: CirclePause },
};

export const getStateAppearance = (state?: string | null): Appearance =>
  STATE_APPEARANCES[state ?? ""] ?? { tone: "neutral", icon: CircleDashed };
export const formatState = (state?: string | null) => (state ? toSentenceCase(state) : "No status");

export function Badge({
  tone = "neutral",
  icon: Icon,
  title,
  children,
}: Partial<Appearance> & { title?: string; children: ReactNode }) {
  return (
    <span className="badge" data-tone={tone} title={title}>
      {Icon && <Icon className={Icon === LoaderCircle ? "spin" : undefined} />}
      {children}
    </span>
  );
}

/** An Airflow state, as an icon and a label. */
export const StateBadge = ({ state }: { state?: string | null }) => (
  <Badge {...getStateAppearance(state)}>{formatState(state)}</Badge>
);

export function StateIcon({ state }: { state?: string | null }) {
  const { tone, icon: Icon } = getStateAppearance(state);
  return (
    <span className="state-icon" data-tone={tone} role="img" aria-label={formatState(state)} title={formatState(state)}>
      <Icon className={state === "running" ? "spin" : undefined} />
    </span>
  );
}

export const Tag = ({ children }: { children: ReactNode }) => <span className="tag">{children}</span>;

export function Progress({ value, total, label }: { value: number; total: number; label: string }) {
  return <progress className="progress" aria-label={label} value={value} max={total} />;
}
