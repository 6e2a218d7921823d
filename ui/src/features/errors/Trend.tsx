import type { Schema } from "@/api/client";
import { formatTryCount } from "./search";
import "./errors.css";

/** A bar for each day. */
export function Trend({ days, isLarge }: { days: Schema["DailyCount"][]; isLarge?: boolean }) {
  const counts = days.map((day) => day.try_count);
  const maxCount = Math.max(1, ...counts);
  const totalCount = counts.reduce((sum, count) => sum + count, 0);
  const label = `${formatTryCount(totalCount)} in the last ${days.length} days, ${counts.at(-1)} today`;
  return (
    <div className="error-trend" data-is-large={isLarge} role="img" aria-label={label}>
      {days.map(({ day, try_count }) => (
        <span key={day} title={`${day} · ${formatTryCount(try_count)}`}>
          <i data-is-empty={!try_count} style={{ height: `${(100 * try_count) / maxCount}%` }} />
        </span>
      ))}
    </div>
  );
}
