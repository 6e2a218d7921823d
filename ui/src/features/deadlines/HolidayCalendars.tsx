import { CalendarOff, Pencil, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { api, type Schema, useQuery } from "@/api/client";
import {
  Button,
  Card,
  EmptyState,
  Field,
  FormDialog,
  Menu,
  MenuItem,
  Page,
  QueryBoundary,
  Tag,
  useHasPermission,
} from "@/components";

type Calendar = Schema["CalendarView"];

const formatDay = (day: string) =>
  new Date(day).toLocaleDateString(undefined, { timeZone: "UTC", dateStyle: "medium" });

const describeCalendar = ({ country, subdivision, dates, timezone }: Calendar) =>
  [
    country && `Public holidays of ${[country, subdivision].filter(Boolean).join("-")}`,
    dates.length > 0 && `${dates.length} listed ${dates.length === 1 ? "date" : "dates"}`,
    timezone,
  ]
    .filter(Boolean)
    .join(" · ");

export default function HolidayCalendars() {
  const calendars = useQuery("get", "/api/v1/holiday-calendars");
  const [calendarToEdit, setCalendarToEdit] = useState<Calendar | "new">();
  const [nameToRemove, setNameToRemove] = useState<string>();
  const isAdmin = useHasPermission()("can_admin");
  const renderCalendar = (calendar: Calendar) => (
    <Card
      key={calendar.name}
      title={calendar.name}
      actions={
        isAdmin && (
          <Menu>
            <MenuItem icon={Pencil} onClick={() => setCalendarToEdit(calendar)}>
              Edit
            </MenuItem>
            <MenuItem icon={Trash2} variant="danger" onClick={() => setNameToRemove(calendar.name)}>
              Remove
            </MenuItem>
          </Menu>
        )
      }
    >
      <div className="stack">
        <p className="muted">
          {describeCalendar(calendar)}.{" "}
          {calendar.upcoming.length ? "The next 12 months:" : "None in the next 12 months."}
        </p>
        <div className="row wrap">
          {calendar.upcoming.map(({ date, name }) => (
            <Tag key={date}>{[formatDay(date), name].filter(Boolean).join(": ")}</Tag>
          ))}
        </div>
      </div>
    </Card>
  );
  return (
    <Page
      title="Holidays"
      description="Select a calendar in a deadline, or in the Freshness or Source down alert rule. Nothing is then expected on its holidays."
      actions={
        <Button variant="primary" icon={Plus} permission="can_admin" onClick={() => setCalendarToEdit("new")}>
          Add calendar
        </Button>
      }
    >
      <QueryBoundary query={calendars}>
        {({ items }) =>
          items.length ? (
            items.map(renderCalendar)
          ) : (
            <Card>
              <EmptyState icon={CalendarOff} title="No holiday calendars">
                Add the public holidays of a country, or your own list of dates.
              </EmptyState>
            </Card>
          )
        }
      </QueryBoundary>
      {calendarToEdit && (
        <CalendarDialog
          calendar={calendarToEdit === "new" ? undefined : calendarToEdit}
          onClose={() => setCalendarToEdit(undefined)}
        />
      )}
      {nameToRemove && (
        <FormDialog
          title={`Remove ${nameToRemove}?`}
          description="A calendar cannot be removed while a deadline or an alert rule uses it."
          submitLabel="Remove"
          variant="danger"
          onClose={() => setNameToRemove(undefined)}
          onSubmit={() => api.DELETE("/api/v1/holiday-calendars", { params: { query: { name: nameToRemove } } })}
        />
      )}
    </Page>
  );
}

function CalendarDialog({ calendar, onClose }: { calendar?: Calendar; onClose: () => void }) {
  return (
    <FormDialog
      title={calendar ? `Edit ${calendar.name}` : "Add holiday calendar"}
      submitLabel="Save"
      isWide
      onClose={onClose}
      onSubmit={({ getText }) => {
        const body = {
          name: calendar?.name ?? getText("name"),
          country: getText("country") || null,
          subdivision: getText("subdivision") || null,
          dates: getText("dates"),
          timezone: getText("timezone") || null,
        };
        return calendar
          ? api.PUT("/api/v1/holiday-calendars", { body: { ...body, version: calendar.version } })
          : api.POST("/api/v1/holiday-calendars", { body });
      }}
    >
      {!calendar && (
        <Field label="Name">
          <input name="name" required />
        </Field>
      )}
      <div className="fields">
        <Field label="Country" hint="A code or an English name, such as DE or Germany.">
          <input name="country" defaultValue={calendar?.country ?? ""} placeholder="Optional" />
        </Field>
        <Field label="Subdivision" hint="A state or region, such as BY or Bayern.">
          <input name="subdivision" defaultValue={calendar?.subdivision ?? ""} placeholder="Optional" />
        </Field>
        <Field label="Time zone" hint="For learned cadences. A deadline uses its own.">
          <input
            name="timezone"
            list="zones"
            placeholder="The DAG's"
            defaultValue={calendar ? (calendar.timezone ?? "") : Intl.DateTimeFormat().resolvedOptions().timeZone}
          />
        </Field>
      </div>
      <datalist id="zones">
        {Intl.supportedValuesOf("timeZone").map((zone) => (
          <option key={zone} value={zone} />
        ))}
      </datalist>
      <Field label="Dates" hint="Type or paste dates and ranges, such as 2027-12-24 or 27 Dec 2027 to 31 Dec 2027.">
        <textarea name="dates" rows={6} defaultValue={calendar?.dates.join("\n")} />
      </Field>
    </FormDialog>
  );
}
