import { useSyncExternalStore } from "react";
import { formatDuration, formatFullTime, formatRelativeTime, formatTime, toMs } from "./format";

const listeners = new Set<() => void>();
let now = Date.now();
setInterval(() => {
  now = Date.now();
  for (const listener of listeners) listener();
}, 1000);

function subscribeToClock(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** Returns `selector(now)`, evaluated every second. The component re-renders only when the result changes. */
export function useClock<T extends string | number>(selector: (now: number) => T): T {
  return useSyncExternalStore(subscribeToClock, () => selector(now));
}

export const EmptyValue = () => <span className="muted">–</span>;

/** A relative time such as "5m ago", or with `absolute` the date and time in the browser's time zone. */
export function Time({ at, absolute }: { at?: string | null; absolute?: boolean }) {
  const text = useClock((now) => (!at ? "" : absolute ? formatTime(at) : formatRelativeTime(at, now)));
  if (!at) return <EmptyValue />;
  return (
    <time dateTime={at} title={formatFullTime(at)}>
      {text}
    </time>
  );
}

/** Shows the duration `ms` if it is set, otherwise a live count of the time elapsed since `since`. */
export function Duration({ ms, since }: { ms?: number | null; since?: string | null }) {
  const text = useClock((now) => {
    if (ms != null) return formatDuration(ms);
    return since ? formatDuration(Math.max(0, Math.floor((now - toMs(since)) / 1000) * 1000)) : "";
  });
  return text ? <span className="tabular-nums">{text}</span> : <EmptyValue />;
}

type Execution = { state?: string | null; started_at?: string | null; ended_at?: string | null; idle_ms?: number };

/** Whether a run or try in `state` has started and not ended. A deferred or rescheduled try resumes later. */
export const isInProgress = (state?: string | null) =>
  ["running", "deferred", "up_for_reschedule", "awaiting_input"].includes(state ?? "");

/** The duration of a run or try, or its elapsed time while it is in progress. `idle_ms` is not counted. */
export function ElapsedTime({ execution: { state, started_at, ended_at, idle_ms = 0 } }: { execution: Execution }) {
  if (!started_at) return <Duration />;
  const startMs = toMs(started_at) + idle_ms;
  if (isInProgress(state)) return <Duration since={new Date(startMs).toISOString()} />;
  return <Duration ms={ended_at ? Math.max(0, toMs(ended_at) - startMs) : null} />;
}
