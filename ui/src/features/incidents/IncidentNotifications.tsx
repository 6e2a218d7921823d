import type { Schema } from "@/api/client";
import { Badge, Card, Time, type Tone } from "@/components";

type Notification = Schema["ChannelNotification"];

const STATUSES: Record<Notification["status"], { label: string; tone: Tone }> = {
  sent: { label: "Notified", tone: "success" },
  pending: { label: "Pending", tone: "warning" },
  failed: { label: "Failed", tone: "danger" },
  silenced: { label: "Silenced", tone: "neutral" },
  not_routed: { label: "Not routed", tone: "neutral" },
  not_sent: { label: "Not sent", tone: "neutral" },
};

export function IncidentNotifications({ notifications }: { notifications: Notification[] }) {
  return (
    <Card title="Notifications">
      {!notifications.length && <p className="muted">Nobody was notified, because there is no notification channel.</p>}
      {notifications.map(({ channel, status, reason, notified_at }) => (
        <div key={channel}>
          <div className="row">
            <strong className="grow truncate">{channel}</strong>
            {notified_at && (
              <span className="muted small">
                <Time at={notified_at} />
              </span>
            )}
            <Badge tone={STATUSES[status].tone}>{STATUSES[status].label}</Badge>
          </div>
          <p className="muted break-words">{reason}</p>
        </div>
      ))}
    </Card>
  );
}
