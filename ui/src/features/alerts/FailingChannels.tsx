import { useQuery } from "@/api/client";
import { LinkButton, Notice, useHasPermission } from "@/components";

export default function FailingChannels() {
  const channels = useQuery("get", "/api/v1/channels", {}, { enabled: useHasPermission()("can_admin") });
  return channels.data?.items.map(
    ({ name, last_attempt }) =>
      last_attempt?.error && (
        <Notice
          key={name}
          tone="danger"
          title={`Notification delivery to ${name} is failing`}
          action={<LinkButton to="/notifications">View channels</LinkButton>}
        >
          {last_attempt.error}
        </Notice>
      ),
  );
}
