import { Download, ScrollText } from "lucide-react";
import { NO_REFETCH, PAGINATION_OPTIONS, type Schema, useInfiniteQuery, useQuery } from "@/api/client";
import {
  basePath,
  buildUrl,
  Card,
  EmptyState,
  Page,
  PagedTable,
  SearchFilter,
  SelectFilter,
  setParams,
  Time,
  toSentenceCase,
  useParams,
} from "@/components";
import "./audit.css";

const RESULTS = ["done", "refused", "failed", "partial", "started"] as const;

function formatValue(value: unknown) {
  if (value === null) return "none";
  return typeof value === "string" && value ? value : JSON.stringify(value);
}

/** Equal values are either a masked secret that was replaced, or an empty field of a created or removed item. */
function formatChange(before: unknown, after: unknown) {
  if (before === after) return before === null ? "none" : "changed";
  return `${formatValue(before)} → ${formatValue(after)}`;
}

/** Returns the start of the local day that is `dayOffset` days after `day`, as an ISO timestamp. */
function getStartOfDay(day: string | undefined, dayOffset: number) {
  const time = new Date(`${day}T00:00`);
  time.setDate(time.getDate() + dayOffset);
  return day && time.getFullYear() >= 1000 ? time.toISOString() : undefined;
}

export default function AuditLog() {
  const { q, actor, action, result, from, to } = useParams();
  const query = {
    q,
    actor,
    action,
    result: result as (typeof RESULTS)[number] | undefined,
    since: getStartOfDay(from, 0),
    until: getStartOfDay(to, 1),
  };
  const entries = useInfiniteQuery("get", "/api/v1/audit", { params: { query } }, PAGINATION_OPTIONS);
  const actions = useQuery("get", "/api/v1/audit/actions", {}, NO_REFETCH).data?.items ?? [];
  return (
    <Page
      title="Audit log"
      description="The audit log records every sign-in and change, including rejected attempts."
      actions={["csv", "json"].map((format) => (
        <a
          key={format}
          className="button"
          href={basePath + buildUrl("/api/v1/audit/export", { ...query, format })}
          download
        >
          <Download /> Export {format.toUpperCase()}
        </a>
      ))}
    >
      <div className="row wrap">
        <SearchFilter label="Search entries" />
        <SearchFilter name="actor" label="Actor (exact name)" />
        <SelectFilter name="action" label="Action" options={actions} formatOption={toSentenceCase} />
        <SelectFilter name="result" label="Result" options={[...RESULTS]} formatOption={toSentenceCase} />
        <div className="row wrap">
          <DayFilter name="from" label="From" />
          <DayFilter name="to" label="To" />
        </div>
      </div>
      <Card flush>
        <PagedTable
          query={entries}
          getRowKey={(entry) => String(entry.id)}
          emptyState={<EmptyState icon={ScrollText} title="No entries" />}
          columns={[
            { title: "Time", renderCell: (entry) => <Time at={entry.at} absolute /> },
            { title: "Actor", hideOnMobile: true, renderCell: (entry) => entry.actor },
            { title: "Action", isFlexible: true, renderCell: (entry) => <EntryDetails entry={entry} /> },
          ]}
        />
      </Card>
    </Page>
  );
}

function DayFilter({ name, label }: { name: string; label: string }) {
  const value = useParams()[name];
  return (
    <label className="row muted audit-day">
      {label}
      <input
        type="date"
        max="9000-01-01"
        defaultValue={value}
        onChange={({ target }) => setParams({ [name]: target.value })}
      />
    </label>
  );
}

function EntryDetails({ entry: { actor, action, target, result, changes } }: { entry: Schema["AuditEntry"] }) {
  const targetText = Object.entries(target)
    .map(([name, value]) => `${name}: ${formatValue(value)}`)
    .join(", ");
  return (
    <div className="stack tight break-words">
      <span>
        <strong>{toSentenceCase(action)}</strong> <span className="muted">{targetText}</span>
      </span>
      {changes.length > 0 && (
        <ul className="audit-changes small">
          {changes.map(({ field, before, after }) => (
            <li key={field}>
              <span className="muted">{field}:</span> {formatChange(before, after)}
            </li>
          ))}
        </ul>
      )}
      <span className="muted small">{result.charAt(0).toUpperCase() + result.slice(1)}</span>
      <span className="muted small mobile-only">{actor}</span>
    </div>
  );
}
