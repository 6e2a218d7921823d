import { BellOff, Check, Eye } from "lucide-react";
import { useState } from "react";
import { api, type Schema, useQuery } from "@/api/client";
import {
  Badge,
  Button,
  DescriptionList,
  Field,
  FormDialog,
  OwningTeamsContext,
  Page,
  QueryBoundary,
  Slot,
  Time,
  useParams,
} from "@/components";
import { IncidentChanges } from "./IncidentChanges";
import { IncidentCause, IncidentImpact } from "./IncidentDetails";
import { IncidentHistory } from "./IncidentHistory";
import { getIncidentAppearance, IncidentFlags, useIsSnoozed } from "./IncidentList";
import { IncidentNotifications } from "./IncidentNotifications";
import { buildIncidentParams, LinkAcknowledgement, ResponseActions } from "./IncidentResponse";
import { IncidentTeams, listVisibleTeams } from "./IncidentTeams";
import { IncidentTimeline } from "./IncidentTimeline";

type Incident = Schema["IncidentDetail"];

export default function IncidentPage() {
  const incident = useQuery("get", "/api/v1/incidents/{incident_id}", {
    params: buildIncidentParams(Number(useParams().id)),
  });
  return (
    <QueryBoundary query={incident}>
      {(data) => (
        <OwningTeamsContext key={data.id} value={listVisibleTeams(data)}>
          <IncidentView incident={data} />
        </OwningTeamsContext>
      )}
    </QueryBoundary>
  );
}

const GROUPING_LABELS: Record<string, string> = {
  outage: "Source outage",
  upstream: "Upstream failure",
  error: "Shared cause",
};

function IncidentView({ incident }: { incident: Incident }) {
  const { name, ...appearance } = getIncidentAppearance(incident);
  const details = {
    Opened: <Time at={incident.opened_at} absolute />,
    Resolved: incident.resolved_at ? <Time at={incident.resolved_at} absolute /> : undefined,
    Outcome: incident.resolution ?? undefined,
    "Acknowledged by": incident.acknowledged_by ?? undefined,
    Team: incident.teams.length === 1 && incident.teams[0]?.name,
    "Snoozed until": useIsSnoozed(incident) && <Time at={incident.snoozed_until} absolute />,
    "Grouped by": GROUPING_LABELS[incident.grouped_by ?? ""],
  };
  return (
    <Page
      title={incident.title}
      breadcrumbs={[["Incidents", "/incidents"]]}
      badges={
        <>
          <Badge {...appearance}>{name}</Badge>
          <IncidentFlags incident={incident} />
        </>
      }
      description={<DescriptionList items={details} inline />}
      actions={
        <>
          <Slot name="incident.actions" props={incident} />
          {incident.status === "open" && <IncidentActions incident={incident} />}
        </>
      }
    >
      <LinkAcknowledgement incident={incident} />
      <div className="with-aside">
        <div className="stack">
          <IncidentCause incident={incident} />
          <IncidentChanges incident={incident} />
          <IncidentHistory incident={incident} />
          <IncidentImpact incident={incident} />
          <Slot name="incident.panels" props={incident} />
        </div>
        <div className="stack">
          <IncidentTeams incident={incident} />
          <IncidentNotifications notifications={incident.notifications} />
          <IncidentTimeline incident={incident} />
        </div>
      </div>
    </Page>
  );
}

const SILENCE_HOURS = { "1 hour": 1, "4 hours": 4, "12 hours": 12, "1 day": 24, "3 days": 72, "1 week": 168 };

function IncidentActions({ incident }: { incident: Incident }) {
  const [isSilencing, setSilencing] = useState(false);
  const params = buildIncidentParams(incident.id);
  return (
    <>
      <ResponseActions incident={incident} />
      <Button icon={BellOff} permission="can_run_pipelines" onClick={() => setSilencing(true)}>
        Silence
      </Button>
      <Button
        icon={Check}
        permission="can_run_pipelines"
        onClick={() => api.POST("/api/v1/incidents/{incident_id}/resolve", { params })}
      >
        Resolve
      </Button>
      {!incident.acknowledged_by && (
        <Button
          variant="primary"
          icon={Eye}
          permission="can_run_pipelines"
          onClick={() => api.POST("/api/v1/incidents/{incident_id}/acknowledge", { params })}
        >
          Acknowledge
        </Button>
      )}
      {isSilencing && (
        <FormDialog
          title="Silence this incident"
          description="The alerts that the incident has now send no notifications until the silence ends. An alert that joins later still does."
          submitLabel="Silence"
          onClose={() => setSilencing(false)}
          onSubmit={({ getText }) => {
            const ends_at = new Date(Date.now() + Number(getText("hours")) * 3_600_000).toISOString();
            return api.POST("/api/v1/incidents/{incident_id}/silence", {
              params,
              body: { ends_at, comment: getText("comment") },
            });
          }}
        >
          <Field label="Duration">
            <select name="hours" defaultValue={4}>
              {Object.entries(SILENCE_HOURS).map(([label, hours]) => (
                <option key={hours} value={hours}>
                  {label}
                </option>
              ))}
            </select>
          </Field>
          <Field label="Reason">
            <input name="comment" />
          </Field>
        </FormDialog>
      )}
    </>
  );
}
