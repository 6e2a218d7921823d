import type { Schema } from "@/api/client";
import { Card, formatCount } from "@/components";

type Incident = Schema["IncidentView"];
type Team = Schema["IncidentTeam"];

/** Returns the names of the teams whose part of the incident the user sees. */
export const listVisibleTeams = ({ teams }: Incident) =>
  teams.flatMap(({ name, is_visible }) => (name && is_visible ? [name] : []));

function formatResponse({ status, acknowledged_by: incidentAcknowledger }: Incident, team: Team) {
  if (!team.is_visible) return "Its alerts are not shown.";
  const acknowledger = team.acknowledged_by ?? incidentAcknowledger;
  const acknowledgement = acknowledger
    ? `Acknowledged by ${acknowledger}.`
    : status === "open"
      ? "Not acknowledged."
      : "";
  return team.assignee ? `${acknowledgement} Assigned to ${team.assignee}.` : acknowledgement;
}

/** Lists each team's share of an incident that several teams have a part in. */
export function IncidentTeams({ incident }: { incident: Incident }) {
  if (incident.teams.length < 2) return null;
  const isPartial = incident.teams.some((team) => !team.is_visible);
  return (
    <Card title="Teams">
      {incident.teams.map((team) => (
        <div key={team.name ?? ""}>
          <div className="row">
            <strong className="grow truncate">{team.name ?? "No team"}</strong>
            <span className="muted">{formatCount(team.alert_count, "alert")}</span>
          </div>
          <p className="muted small">{formatResponse(incident, team)}</p>
        </div>
      ))}
      {isPartial && <p className="muted small">Your actions apply only to the alerts that are shown.</p>}
    </Card>
  );
}
