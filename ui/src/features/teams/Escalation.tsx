import { useState } from "react";
import { api } from "@/api/client";
import { ALL_TEAMS, Field, FormDialog, type FormValues, formatCount, Switch } from "@/components";
import type { Team, TeamDialogProps } from "./team";
import "./teams.css";

type ChannelDelay = [channel: string, minutes: number];

const MAX_MINUTES = 43_200;

/** Returns each of the team's channels with the minutes after which it is notified, earliest first. */
function listDelays({ channels = [], escalation }: Team) {
  const delays = channels.map((channel): ChannelDelay => {
    const steps = escalation?.steps?.filter((step) => step.channels.includes(channel)) ?? [];
    return [channel, steps.length ? Math.min(...steps.map((step) => step.after_minutes ?? 0)) : 0];
  });
  return delays.sort((a, b) => a[1] - b[1]);
}

function groupIntoSteps(delays: ChannelDelay[]) {
  return [...new Set(delays.map(([, minutes]) => minutes))]
    .sort((a, b) => a - b)
    .map((after_minutes) => ({
      after_minutes,
      channels: delays.flatMap(([channel, minutes]) => (minutes === after_minutes ? [channel] : [])),
    }));
}

function formatMinutes(minutes: number) {
  if (minutes % 1440 === 0) return formatCount(minutes / 1440, "day");
  return minutes % 60 === 0 ? formatCount(minutes / 60, "hour") : formatCount(minutes, "minute");
}

/** Returns a text such as "chat now; pager if nobody has acknowledged in 15 minutes", or "" without channels. */
export function formatEscalation(team: Team) {
  const clauses = groupIntoSteps(listDelays(team)).map(({ after_minutes, channels }) => {
    const time = after_minutes ? `if nobody has acknowledged in ${formatMinutes(after_minutes)}` : "now";
    return `${new Intl.ListFormat("en").format(channels)} ${time}`;
  });
  return clauses.join("; ");
}

export function formatReminders({ escalation: { repeat_minutes, repeat_acknowledged } = {} }: Team) {
  if (repeat_minutes === 0) return "Send no reminders.";
  const interval = repeat_minutes
    ? `every ${formatMinutes(repeat_minutes).replace(/^1 /, "")}`
    : "at the server's default interval";
  return `Remind ${interval} until the incident is ${repeat_acknowledged ? "resolved" : "acknowledged"}.`;
}

export function EscalationDialog({ team, onClose }: TeamDialogProps) {
  const delays = listDelays(team);
  const { repeat_minutes, repeat_acknowledged } = team.escalation ?? {};
  const [reminders, setReminders] = useState(repeat_minutes === 0 ? "never" : repeat_minutes ? "every" : "default");
  function savePolicy({ getNumber, isChecked }: FormValues) {
    const newDelays = delays.map(([channel], index): ChannelDelay => [channel, getNumber(`delay_${index}`) ?? 0]);
    const escalation = {
      steps: groupIntoSteps(newDelays.filter(([, minutes]) => minutes > 0)),
      repeat_minutes: reminders === "never" ? 0 : getNumber("repeat_minutes"),
      repeat_acknowledged: isChecked("repeat_acknowledged"),
    };
    return api.PUT("/api/v1/teams/escalation", {
      ...ALL_TEAMS,
      body: { name: team.name, version: team.version, escalation },
    });
  }
  return (
    <FormDialog
      title={`Escalation policy of ${team.name}`}
      submitLabel="Save"
      isWide
      onSubmit={savePolicy}
      onClose={onClose}
    >
      <div className="policy">
        {delays.map(([channel, minutes], index) => (
          <StepClause key={channel} name={`delay_${index}`} channel={channel} minutes={minutes} />
        ))}
        <span>Remind</span>
        <div className="row wrap">
          <select aria-label="Reminders" value={reminders} onChange={({ target }) => setReminders(target.value)}>
            <option value="default">at the server's default interval</option>
            <option value="every">every</option>
            <option value="never">never</option>
          </select>
          {reminders === "every" && (
            <MinutesInput name="repeat_minutes" label="Minutes between reminders" minutes={repeat_minutes || 60} />
          )}
        </div>
      </div>
      {reminders !== "never" && (
        <Switch
          name="repeat_acknowledged"
          label="Keep reminding after an acknowledgement, until the incident is resolved"
          defaultChecked={repeat_acknowledged}
        />
      )}
    </FormDialog>
  );
}

function StepClause({ name, channel, minutes }: { name: string; channel: string; minutes: number }) {
  const [timing, setTiming] = useState(minutes ? "later" : "now");
  return (
    <>
      <span className="break-words">
        Notify <strong>{channel}</strong>
      </span>
      <div className="row wrap">
        <select
          aria-label={`When to notify ${channel}`}
          value={timing}
          onChange={({ target }) => setTiming(target.value)}
        >
          <option value="now">now</option>
          <option value="later">if nobody has acknowledged in</option>
        </select>
        {timing === "later" && <MinutesInput name={name} label={`Minutes until ${channel}`} minutes={minutes || 15} />}
      </div>
    </>
  );
}

function MinutesInput({ name, label, minutes }: { name: string; label: string; minutes: number }) {
  const limits = { min: Math.min(1, minutes), max: MAX_MINUTES };
  return (
    <>
      <Field>
        <input type="number" name={name} aria-label={label} defaultValue={minutes} step="any" required {...limits} />
      </Field>
      minutes
    </>
  );
}
