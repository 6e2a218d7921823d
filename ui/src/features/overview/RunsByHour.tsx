import type { Schema } from "@/api/client";
import { Card, formatState, formatTimeOfDay, getStateAppearance } from "@/components";

const STATES = ["failed", "running", "queued", "success"];

export function RunsByHour({ hours }: { hours: Schema["HourlyRunCounts"][] }) {
  const maxRunCount = Math.max(
    1,
    ...hours.map(({ states }) => STATES.reduce((sum, state) => sum + (states[state] ?? 0), 0)),
  );
  const legend = STATES.filter((state) => hours.some(({ states }) => states[state])).map((state) => (
    <span key={state} className="row muted small hourly-legend">
      <i data-tone={getStateAppearance(state).tone} /> {formatState(state)}
    </span>
  ));
  return (
    <Card title="Runs by hour" actions={legend}>
      <div className="hourly-chart" data-max-count={maxRunCount.toLocaleString()}>
        {hours.map(({ starts_at, states }) => {
          const presentStates = STATES.filter((state) => states[state]);
          const label = `${formatTimeOfDay(starts_at)} · ${presentStates.map((state) => `${states[state]} ${state}`).join(", ") || "no runs"}`;
          return (
            <div key={starts_at} role="img" aria-label={label} title={label} data-time={formatTimeOfDay(starts_at)}>
              {presentStates.map((state) => (
                <i
                  key={state}
                  data-tone={getStateAppearance(state).tone}
                  style={{ height: `${(100 * (states[state] ?? 0)) / maxRunCount}%` }}
                />
              ))}
            </div>
          );
        })}
      </div>
    </Card>
  );
}
