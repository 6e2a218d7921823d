import { AlarmClock, UserRound } from "lucide-react";
import { useEffect, useEffectEvent, useState } from "react";
import { api, refreshQueries, type Schema, useQuery } from "@/api/client";
import {
  Button,
  Field,
  FormDialog,
  formatPermissionError,
  Notice,
  QueryBoundary,
  setParams,
  type Tone,
  useHasPermission,
  useParams,
  useSession,
} from "@/components";
import { useIsSnoozed } from "./IncidentList";

type Incident = Schema["IncidentDetail"];
type DialogProps = { incident: Incident; onClose: () => void };

const SNOOZE_MINUTES = {
  "30 minutes": 30,
  "1 hour": 60,
  "4 hours": 240,
  "12 hours": 720,
  "1 day": 1440,
  "3 days": 4320,
  "1 week": 10_080,
};

export const buildIncidentParams = (incident_id: number) => ({ path: { incident_id } });

export function ResponseActions({ incident }: { incident: Incident }) {
  const [dialog, setDialog] = useState<"assign" | "snooze">();
  const dialogProps = { incident, onClose: () => setDialog(undefined) };
  return (
    <>
      <Button icon={UserRound} permission="can_run_pipelines" onClick={() => setDialog("assign")}>
        Assign
      </Button>
      <Button icon={AlarmClock} permission="can_run_pipelines" onClick={() => setDialog("snooze")}>
        Snooze
      </Button>
      {dialog === "assign" && <AssignDialog {...dialogProps} />}
      {dialog === "snooze" && <SnoozeDialog {...dialogProps} />}
    </>
  );
}

function AssignDialog({ incident, onClose }: DialogProps) {
  const params = buildIncidentParams(incident.id);
  const assignees = useQuery("get", "/api/v1/incidents/{incident_id}/assignees", { params });
  const ownName = useSession().name;
  return (
    <FormDialog
      title="Assign this incident"
      description="An assignment shows who is responsible. Only an acknowledgement stops the escalation."
      submitLabel="Assign"
      disabled={!assignees.data}
      onClose={onClose}
      onSubmit={({ getText }) =>
        api.POST("/api/v1/incidents/{incident_id}/assign", { params, body: { assignee: getText("assignee") || null } })
      }
    >
      <QueryBoundary query={assignees}>
        {({ items }) => (
          <Field label="Assignee">
            <select name="assignee" defaultValue={incident.assignee ?? ownName}>
              <option value="">Nobody</option>
              {items.map((name) => (
                <option key={name} value={name}>
                  {name === ownName ? `${name} (you)` : name}
                </option>
              ))}
            </select>
          </Field>
        )}
      </QueryBoundary>
    </FormDialog>
  );
}

function SnoozeDialog({ incident, onClose }: DialogProps) {
  const snoozeUntil = (until: string | null) =>
    api.POST("/api/v1/incidents/{incident_id}/snooze", { params: buildIncidentParams(incident.id), body: { until } });
  return (
    <FormDialog
      title="Snooze this incident"
      description="Reminders and escalation wait until the snooze ends. A new error or alert is still sent."
      submitLabel="Snooze"
      actions={useIsSnoozed(incident) && <Button onClick={() => snoozeUntil(null).then(onClose)}>End snooze</Button>}
      onClose={onClose}
      onSubmit={({ getText }) => snoozeUntil(new Date(Date.now() + Number(getText("until")) * 60_000).toISOString())}
    >
      <Field label="Duration">
        <select name="until" defaultValue={60}>
          {Object.entries(SNOOZE_MINUTES).map(([label, minutes]) => (
            <option key={minutes} value={minutes}>
              {label}
            </option>
          ))}
        </select>
      </Field>
    </FormDialog>
  );
}

/** Acknowledges the incident if the URL is a message's link with `acknowledge=1`, and shows the outcome. */
export function LinkAcknowledgement({ incident }: { incident: Incident }) {
  const isRequested = useParams().acknowledge === "1";
  const canAcknowledge = useHasPermission()("can_run_pipelines");
  const [outcome, setOutcome] = useState<{ tone: Tone; text: string }>();
  const acknowledgeIncident = useEffectEvent(async (): Promise<typeof outcome> => {
    if (incident.status !== "open") return { tone: "neutral", text: "This incident is already resolved." };
    if (incident.acknowledged_by)
      return { tone: "neutral", text: `This incident was already acknowledged by ${incident.acknowledged_by}.` };
    if (!canAcknowledge) throw new Error(formatPermissionError("can_run_pipelines"));
    await api.POST("/api/v1/incidents/{incident_id}/acknowledge", { params: buildIncidentParams(incident.id) });
    refreshQueries();
    return { tone: "success", text: "You acknowledged this incident." };
  });
  useEffect(() => {
    if (!isRequested) return;
    // A reload or the back button must not acknowledge a later error of the incident.
    setParams({ acknowledge: null });
    acknowledgeIncident().then(setOutcome, (error: Error) =>
      setOutcome({ tone: "danger", text: `This incident was not acknowledged. ${error.message}` }),
    );
  }, [isRequested]);
  return outcome && <Notice tone={outcome.tone}>{outcome.text}</Notice>;
}
