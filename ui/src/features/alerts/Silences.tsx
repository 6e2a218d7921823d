import { BellOff, Plus } from "lucide-react";
import { useState } from "react";
import { api, PAGINATION_OPTIONS, type Schema, useInfiniteQuery } from "@/api/client";
import {
  Badge,
  Button,
  buildIncidentUrl,
  Card,
  type Column,
  EmptyState,
  EmptyValue,
  Link,
  OwningTeamsContext,
  Page,
  PagedTable,
  SegmentedControl,
  setParams,
  Time,
  useParams,
  useSession,
} from "@/components";
import { MatcherTags } from "./Matcher";
import { SilenceDialog, WEEKDAYS } from "./SilenceDialog";
import "./alerts.css";

type Silence = Schema["SilenceView"];

function formatWindow({ window, timezone }: Silence) {
  if (!window) return "";
  const { days = [], days_of_month = [], start, end } = window;
  const weekdays = days.length < 7 ? days.map((day) => WEEKDAYS[day]).join(", ") : "";
  const monthDays = days_of_month.length ? `day ${days_of_month.join(", ")} of the month` : "";
  return `Repeats ${[weekdays, monthDays].filter(Boolean).join(" on ") || "daily"}, ${start}–${end} ${timezone}`;
}

function Period({ silence }: { silence: Silence }) {
  const { status, period_starts_at, period_ends_at, starts_at, created_at, ends_at, ended_by, window } = silence;
  const startsAt = period_starts_at ?? starts_at ?? created_at;
  const endsAt = period_ends_at ?? ends_at;
  return (
    <>
      <div>
        {endsAt && new Date(endsAt) < new Date(startsAt) ? (
          "Canceled before its start"
        ) : (
          <>
            <Time at={startsAt} absolute /> to <Time at={endsAt} absolute />
          </>
        )}
      </div>
      {window && (
        <div className="muted small">
          {formatWindow(silence)}
          {ends_at && status !== "ended" && (
            <>
              , until <Time at={ends_at} absolute />
            </>
          )}
        </div>
      )}
      {ended_by && <div className="muted small">Ended by {ended_by}</div>}
    </>
  );
}

/** Returns the names of the user's teams to which `silence` is limited. */
function useTeamNames({ team_ids }: Silence) {
  return useSession().teams.flatMap(({ id, name }) => (team_ids?.includes(id) ? [name] : []));
}

function SilenceTeams({ silence }: { silence: Silence }) {
  const names = useTeamNames(silence);
  return silence.team_ids ? names.join(", ") || <EmptyValue /> : <span className="muted">All teams</span>;
}

function EndButton({ silence }: { silence: Silence }) {
  const params = { path: { silence_id: silence.id } };
  return (
    <OwningTeamsContext value={useTeamNames(silence)}>
      <Button permission="can_run_pipelines" onClick={() => api.DELETE("/api/v1/silences/{silence_id}", { params })}>
        End now
      </Button>
    </OwningTeamsContext>
  );
}

const STATUS_BADGES = {
  active: <Badge tone="warning">Active</Badge>,
  scheduled: <Badge>Scheduled</Badge>,
  ended: <Badge>Ended</Badge>,
};

const COLUMNS: Column<Silence>[] = [
  {
    title: "Matches",
    renderCell: ({ incident_id, match }) =>
      incident_id ? (
        <Link href={buildIncidentUrl(incident_id)} className="link">
          Incident {incident_id}
        </Link>
      ) : (
        <MatcherTags match={match} />
      ),
  },
  { title: "Team", renderCell: (silence) => <SilenceTeams silence={silence} /> },
  {
    title: "Reason",
    renderCell: ({ name, comment }) => (
      <span title={comment} className="silence-reason truncate">
        {[name, comment].filter(Boolean).join(": ") || <EmptyValue />}
      </span>
    ),
    hideOnMobile: true,
  },
  { title: "Created by", renderCell: ({ created_by }) => created_by, hideOnMobile: true },
  { title: "Status", renderCell: ({ status = "ended" }) => STATUS_BADGES[status], hideOnMobile: true },
  { title: "Period", renderCell: (silence) => <Period silence={silence} /> },
  {
    title: "",
    renderCell: (silence) => silence.status !== "ended" && <EndButton silence={silence} />,
  },
];

export default function Silences() {
  const status = useParams().status === "ended" ? ("ended" as const) : undefined;
  const query = { status, limit: 100 };
  const silences = useInfiniteQuery("get", "/api/v1/silences", { params: { query } }, PAGINATION_OPTIONS);
  const [isAdding, setAdding] = useState(false);
  const hasTeams = useSession().teams.length > 0;
  const columns = COLUMNS.filter(({ title }) => hasTeams || title !== "Team");
  const emptyState = (
    <EmptyState icon={BellOff} title={status ? "No ended silences" : "No active silences"}>
      Add a silence to suppress notifications during planned maintenance.
    </EmptyState>
  );
  return (
    <Page
      title="Silences"
      description="Silenced alerts still open incidents, but send no notifications. Alerts that are still firing when a silence ends are sent then."
      actions={
        <Button variant="primary" icon={Plus} permission="can_run_pipelines" onClick={() => setAdding(true)}>
          Add silence
        </Button>
      }
    >
      <div className="row">
        <SegmentedControl
          label="Status"
          value={status ?? ""}
          options={[
            ["", "Active and scheduled"],
            ["ended", "Ended"],
          ]}
          onChange={(value) => setParams({ status: value })}
        />
      </div>
      <Card flush>
        <PagedTable query={silences} columns={columns} getRowKey={({ id }) => id} emptyState={emptyState} />
      </Card>
      {isAdding && <SilenceDialog onClose={() => setAdding(false)} />}
    </Page>
  );
}
