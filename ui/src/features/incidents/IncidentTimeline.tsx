import { useRef } from "react";
import { api, type Schema } from "@/api/client";
import { Card, Field, Form, formatCount, Time, toSentenceCase } from "@/components";

type Incident = Schema["IncidentDetail"];
type Entry = Schema["TimelineEntry"];

/** A longer sequence of entries about alerts is collapsed, so that it does not bury the notes and notifications. */
const MAX_EXPANDED_ALERT_ENTRIES = 6;

/** Splits `entries` into sequences that are either all about alerts or all about the incident. */
function splitEntries(entries: Entry[]) {
  const sequences: Entry[][] = [];
  for (const entry of entries) {
    const last = sequences.at(-1);
    if (last && !last[0]?.alert_id === !entry.alert_id) last.push(entry);
    else sequences.push([entry]);
  }
  return sequences;
}

function renderEntry({ at, kind, actor, text }: Entry, index: number) {
  return (
    <li key={index} data-kind={kind}>
      <div className="row">
        <strong className="grow truncate">
          {toSentenceCase(kind)} {actor && <span className="muted">by {actor}</span>}
        </strong>
        <span className="muted small">
          <Time at={at} absolute />
        </span>
      </div>
      {text && <p>{text}</p>}
    </li>
  );
}

function renderSequence(entries: Entry[], index: number) {
  if (!entries[0]?.alert_id || entries.length <= MAX_EXPANDED_ALERT_ENTRIES) return entries.map(renderEntry);
  return [
    ...entries.slice(0, 2).map(renderEntry),
    <li key={`more-${index}`}>
      <details>
        <summary className="muted">{formatCount(entries.length - 2, "more entry", "more entries")}</summary>
        <ol className="timeline">{entries.slice(2).map(renderEntry)}</ol>
      </details>
    </li>,
  ];
}

export function IncidentTimeline({ incident: { id, timeline, timeline_count } }: { incident: Incident }) {
  const form = useRef<HTMLFormElement>(null);
  async function addNote(text: string) {
    await api.POST("/api/v1/incidents/{incident_id}/notes", { params: { path: { incident_id: id } }, body: { text } });
    form.current?.reset();
  }
  const isPartial = timeline.length < timeline_count;
  return (
    <Card title="Timeline" caption={isPartial && `The latest ${timeline.length} of ${timeline_count} entries`}>
      <ol className="timeline">{splitEntries(timeline).map(renderSequence)}</ol>
      <Form
        ref={form}
        submitLabel="Add note"
        variant="plain"
        permission="can_run_pipelines"
        onSubmit={({ getText }) => addNote(getText("text"))}
      >
        <Field>
          <textarea name="text" aria-label="Note" placeholder="Describe your findings or actions" required />
        </Field>
      </Form>
    </Card>
  );
}
