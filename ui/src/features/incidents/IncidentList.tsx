import { AlarmClock, BellOff, CircleCheck, Eye, Info, Repeat, TriangleAlert, UserRound } from "lucide-react";
import type { Schema } from "@/api/client";
import { Badge, buildIncidentUrl, formatCount, formatTime, Link, Tag, Time, useClock } from "@/components";
import { ALERT_KINDS } from "./alertKinds";
import "./incidents.css";

type Incident = Schema["IncidentView"];

const MAX_LISTED_TEAMS = 3;

export function getIncidentAppearance({ status, severity, alerts: [cause] }: Incident) {
  if (status === "resolved") return { tone: "success", icon: CircleCheck, name: "Resolved" } as const;
  if (severity === "note") return { tone: "neutral", icon: Info, name: "Info" } as const;
  return { tone: "danger", icon: cause ? ALERT_KINDS[cause.kind].icon : TriangleAlert, name: "Open" } as const;
}

export const useIsSnoozed = ({ status, snoozed_until }: Incident) =>
  useClock((now) => Number(status === "open" && now < Date.parse(snoozed_until ?? ""))) === 1;

export function IncidentFlags({ incident }: { incident: Incident }) {
  const isSnoozed = useIsSnoozed(incident);
  if (incident.status !== "open") return null;
  return (
    <>
      {incident.acknowledged_by && (
        <Badge tone="accent" icon={Eye} title={`By ${incident.acknowledged_by}`}>
          Acknowledged
        </Badge>
      )}
      {incident.assignee && <Badge icon={UserRound}>Assigned to {incident.assignee}</Badge>}
      {isSnoozed && (
        <Badge icon={AlarmClock} title={`Until ${formatTime(incident.snoozed_until ?? "")}`}>
          Snoozed
        </Badge>
      )}
      {incident.is_silenced && <Badge icon={BellOff}>Silenced</Badge>}
      {incident.is_flapping && (
        <Badge tone="warning" icon={Repeat}>
          Flapping
        </Badge>
      )}
    </>
  );
}

export function IncidentList({ incidents }: { incidents: Incident[] }) {
  return (
    <div className="list">
      {incidents.map((incident) => {
        const { tone, icon: Icon, name } = getIncidentAppearance(incident);
        const sources = [...new Set(incident.alerts.map((alert) => alert.source))].filter(Boolean);
        return (
          <Link key={incident.id} href={buildIncidentUrl(incident.id)} className="list-item incident" data-row>
            <span className="incident-icon" data-tone={tone} role="img" aria-label={name}>
              <Icon />
            </span>
            <div className="grow">
              <div className="row wrap">
                <strong>{incident.title}</strong>
                {incident.dag_count > 1 && <Badge>{formatCount(incident.dag_count, "DAG")}</Badge>}
                <IncidentFlags incident={incident} />
                {incident.teams.slice(0, MAX_LISTED_TEAMS).map(({ name }) => name && <Tag key={name}>{name}</Tag>)}
                {incident.teams.length > MAX_LISTED_TEAMS && <Tag>+{incident.teams.length - MAX_LISTED_TEAMS}</Tag>}
              </div>
              <div className="muted truncate">{incident.resolution ?? incident.summary}</div>
            </div>
            <div className="incident-time muted small">
              <Time at={incident.resolved_at ?? incident.opened_at} />
              <div className="truncate desktop-only">{sources.join(", ")}</div>
            </div>
          </Link>
        );
      })}
    </div>
  );
}
