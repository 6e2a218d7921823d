const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

export type Timestamp = string | number;

export const toMs = (timestamp: Timestamp) => new Date(timestamp).getTime();

export function formatDuration(ms: number): string {
  if (ms === 0) return "0s";
  if (ms < SECOND) return `${Math.round(ms)}ms`;
  if (ms < 10 * SECOND) return `${Number((ms / SECOND).toFixed(1))}s`;
  if (ms < MINUTE - 500) return `${Math.round(ms / SECOND)}s`;
  if (ms < HOUR - 500) return formatTwoUnits(Math.round(ms / SECOND), 60, "m", "s");
  if (ms < 2 * DAY) return formatTwoUnits(Math.round(ms / MINUTE), 60, "h", "m");
  return formatTwoUnits(Math.round(ms / HOUR), 24, "d", "h");
}

function formatTwoUnits(amount: number, ratio: number, majorUnit: string, minorUnit: string): string {
  const majorPart = `${Math.floor(amount / ratio)}${majorUnit}`;
  return amount % ratio ? `${majorPart} ${amount % ratio}${minorUnit}` : majorPart;
}

export function formatRelativeTime(timestamp: Timestamp, now: number): string {
  const differenceMs = Math.abs(now - toMs(timestamp));
  if (differenceMs < 10 * SECOND) return "just now";
  const [unitMs, unitSuffix] =
    differenceMs < MINUTE
      ? [SECOND, "s"]
      : differenceMs < HOUR
        ? [MINUTE, "m"]
        : differenceMs < 2 * DAY
          ? [HOUR, "h"]
          : [DAY, "d"];
  const amount = `${Math.floor(differenceMs / unitMs)}${unitSuffix}`;
  return toMs(timestamp) > now ? `in ${amount}` : `${amount} ago`;
}

function createDateFormatter(options: Intl.DateTimeFormatOptions): (timestamp: Timestamp) => string {
  const formatter = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (timestamp) => formatter.format(toMs(timestamp));
}

const DAY_OPTIONS = { month: "short", day: "numeric" } as const;
const TIME_OF_DAY_OPTIONS = { hour: "2-digit", minute: "2-digit" } as const;

export const formatDay = createDateFormatter(DAY_OPTIONS);
export const formatTimeOfDay = createDateFormatter(TIME_OF_DAY_OPTIONS);
export const formatTime = createDateFormatter({ ...DAY_OPTIONS, ...TIME_OF_DAY_OPTIONS });
export const formatFullTime = createDateFormatter({
  ...DAY_OPTIONS,
  ...TIME_OF_DAY_OPTIONS,
  weekday: "short",
  year: "numeric",
  second: "2-digit",
  timeZoneName: "short",
});

export function formatBytes(bytes: number): string {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes) / 10)));
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const formatPercent = (ratio: number) =>
  `${Number((ratio * 100).toFixed(ratio > 0.99 || ratio < 0.01 ? 1 : 0))}%`;

export const formatCount = (count: number, singular: string, plural = `${singular}s`) =>
  `${count.toLocaleString()} ${count === 1 ? singular : plural}`;

/** Converts "up_for_retry" to "Up for retry". */
export const toSentenceCase = (identifier: string) =>
  identifier.charAt(0).toUpperCase() + identifier.slice(1).replaceAll("_", " ");
