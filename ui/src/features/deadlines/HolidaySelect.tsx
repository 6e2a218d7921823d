import { NO_REFETCH, useQuery } from "@/api/client";
import { Field } from "@/components";

type Props = {
  name: string;
  defaultValue?: string | null;
  hint: string;
  /** The [value, label] of the options that precede the calendars. */
  leadingOptions: [string, string][];
};

export function HolidaySelect({ name, defaultValue, hint, leadingOptions }: Props) {
  const calendars = useQuery("get", "/api/v1/holiday-calendars", {}, NO_REFETCH).data?.items ?? [];
  // The saved calendar is an option before the list has loaded.
  const options = new Map(leadingOptions);
  for (const value of [defaultValue ?? "", ...calendars.map((calendar) => calendar.name)])
    if (!options.has(value)) options.set(value, value);
  return (
    <Field label="Holidays" hint={hint}>
      <select name={name} defaultValue={defaultValue ?? ""}>
        {[...options].map(([value, label]) => (
          <option key={value} value={value}>
            {label}
          </option>
        ))}
      </select>
    </Field>
  );
}
