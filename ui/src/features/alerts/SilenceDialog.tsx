import { useState } from "react";
import { api, type Schema } from "@/api/client";
import { CheckboxGroup, Field, FormDialog, type FormValues, SegmentedControl } from "@/components";
import { MatcherFields, readMatcher } from "./Matcher";

export const WEEKDAYS = { mon: "Mon", tue: "Tue", wed: "Wed", thu: "Thu", fri: "Fri", sat: "Sat", sun: "Sun" };

/** Returns the time four hours from now, as a datetime-local value in the browser's time zone. */
function getDefaultEndTime() {
  const endTime = new Date(Date.now() + 4 * 3_600_000);
  return new Date(endTime.getTime() - endTime.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

const readWindow = (values: FormValues): Schema["Window"] => ({
  start: values.getText("start"),
  end: values.getText("end"),
  days: values.formData.getAll("days") as (keyof typeof WEEKDAYS)[],
  // The server parses the numbers.
  days_of_month: values.getList("days_of_month") as unknown as number[],
});

function WindowFields() {
  return (
    <>
      <CheckboxGroup
        name="days"
        label="Days on which the window starts"
        options={Object.entries(WEEKDAYS)}
        defaultValue={Object.keys(WEEKDAYS)}
      />
      <div className="fields">
        <Field label="From">
          <input name="start" type="time" defaultValue="22:00" required />
        </Field>
        <Field label="To" hint="An earlier time is on the next day.">
          <input name="end" type="time" defaultValue="04:00" required />
        </Field>
        <Field label="Days of the month" hint="For example, 1, 15. The last day is -1.">
          <input name="days_of_month" placeholder="Any" />
        </Field>
      </div>
    </>
  );
}

export function SilenceDialog({ onClose }: { onClose: () => void }) {
  const [mode, setMode] = useState("once");
  const isRecurring = mode === "recurring";
  return (
    <FormDialog
      title="Add silence"
      submitLabel="Silence"
      isWide
      onClose={onClose}
      onSubmit={(values) =>
        api.POST("/api/v1/silences", {
          body: {
            name: values.getText("name") || null,
            match: readMatcher(values),
            comment: values.getText("comment"),
            starts_at: values.getText("starts_at") || null,
            ends_at: values.getText("ends_at") || null,
            timezone: values.getText("timezone"),
            window: isRecurring ? readWindow(values) : null,
          },
        })
      }
    >
      <SegmentedControl
        label="Repetition"
        value={mode}
        options={[
          ["once", "Once"],
          ["recurring", "Recurring window"],
        ]}
        onChange={setMode}
      />
      {isRecurring && <WindowFields />}
      <div className="fields">
        <Field label="Start time" hint="Leave it empty to start now.">
          <input name="starts_at" type="datetime-local" />
        </Field>
        <Field key={mode} label="End time" hint={isRecurring && "Leave it empty to repeat indefinitely."}>
          <input
            name="ends_at"
            type="datetime-local"
            defaultValue={isRecurring ? "" : getDefaultEndTime()}
            required={!isRecurring}
          />
        </Field>
        <Field label="Time zone">
          <input
            name="timezone"
            list="zones"
            defaultValue={Intl.DateTimeFormat().resolvedOptions().timeZone}
            required
          />
        </Field>
      </div>
      <datalist id="zones">
        {Intl.supportedValuesOf("timeZone").map((zone) => (
          <option key={zone} value={zone} />
        ))}
      </datalist>
      <div className="fields">
        <Field label="Reason" hint="To silence every alert, you need a reason and the permission can_admin.">
          <input name="comment" />
        </Field>
        <Field label="Name" hint="A named silence is exported, and a settings file can change or end it.">
          <input name="name" placeholder="Optional" />
        </Field>
      </div>
      <MatcherFields />
    </FormDialog>
  );
}
