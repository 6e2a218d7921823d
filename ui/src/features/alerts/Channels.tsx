import { Bell, Pencil, Plus, Send, Trash2 } from "lucide-react";
import { useState } from "react";
import { api, refreshQueries, type Schema } from "@/api/client";
import {
  Button,
  Card,
  type Column,
  EmptyState,
  Field,
  FormDialog,
  Menu,
  MenuItem,
  SegmentedControl,
  Switch,
  Table,
  toast,
  useIsGlobalAdmin,
} from "@/components";
import { DeliveryBadge } from "./Deliveries";
import { TeamField } from "./TeamField";

type Channel = Schema["ChannelState"];

export function Channels({ channels }: { channels: Channel[] }) {
  const [channelToEdit, setChannelToEdit] = useState<Channel | "new">();
  const [nameToRemove, setNameToRemove] = useState<string>();
  const columns: Column<Channel>[] = [
    { title: "Name", renderCell: ({ name }) => <strong>{name}</strong> },
    { title: "Service", renderCell: ({ service }) => service, hideOnMobile: true },
    {
      title: "Receives",
      renderCell: ({ teams, routes, fallback }) =>
        [...teams.map((team) => `Team ${team}`), ...routes, ...(fallback ? ["Fallback"] : [])].join(", ") ||
        "All incidents",
      hideOnMobile: true,
    },
    {
      title: "Last delivery",
      renderCell: ({ last_attempt }) =>
        last_attempt ? <DeliveryBadge delivery={last_attempt} /> : <span className="muted">None</span>,
    },
    {
      title: "",
      renderCell: (channel) => (
        <span className="row">
          <Button icon={Send} label="Send test" onClick={() => sendTestMessage(channel.name)}>
            <span className="desktop-only">Send test</span>
          </Button>
          <Menu>
            <MenuItem icon={Pencil} onClick={() => setChannelToEdit(channel)}>
              Edit
            </MenuItem>
            <MenuItem icon={Trash2} variant="danger" onClick={() => setNameToRemove(channel.name)}>
              Remove
            </MenuItem>
          </Menu>
        </span>
      ),
    },
  ];
  return (
    <Card
      title="Channels"
      flush
      actions={
        <Button variant="primary" icon={Plus} onClick={() => setChannelToEdit("new")}>
          Add channel
        </Button>
      }
    >
      <Table
        rows={channels}
        columns={columns}
        getRowKey={({ name }) => name}
        emptyState={
          <EmptyState icon={Bell} title="No notification channels">
            Add a channel to send incident notifications to Slack, Teams, PagerDuty, email or a webhook.
          </EmptyState>
        }
      />
      {channelToEdit && (
        <ChannelDialog
          channel={channelToEdit === "new" ? undefined : channelToEdit}
          onClose={() => setChannelToEdit(undefined)}
        />
      )}
      {nameToRemove && (
        <FormDialog
          title={`Remove ${nameToRemove}?`}
          description="Its pending notifications are discarded."
          submitLabel="Remove"
          variant="danger"
          onClose={() => setNameToRemove(undefined)}
          onSubmit={() => api.DELETE("/api/v1/channels", { params: { query: { name: nameToRemove } } })}
        />
      )}
    </Card>
  );
}

async function sendTestMessage(name: string) {
  await api.POST("/api/v1/channels/test", { params: { query: { name } } }).finally(refreshQueries);
  toast.success(`The test message was sent to ${name}.`);
}

const EXAMPLE_URLS = {
  Slack: "https://hooks.slack.com/services/…",
  Teams: "https://….api.powerplatform.com/powerautomate/…",
  PagerDuty: "pagerduty://INTEGRATION_KEY@API_KEY",
  Email: "mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS",
};

function ChannelDialog({ channel, onClose }: { channel?: Channel; onClose: () => void }) {
  const [type, setType] = useState(channel?.type ?? "apprise");
  const isGlobalAdmin = useIsGlobalAdmin();
  const hasStoredValues = type === channel?.type;
  const secretInputProps = {
    required: !hasStoredValues,
    placeholder: hasStoredValues ? "Leave empty to keep the stored value" : "",
    autoComplete: "off",
  };
  const examples = Object.entries(EXAMPLE_URLS).map(([service, url]) => (
    <span key={service} className="break-words">
      {service}: <span className="mono">{url}</span>
      <br />
    </span>
  ));
  return (
    <FormDialog
      title={channel ? `Edit ${channel.name}` : "Add channel"}
      description="The URL and secret are stored encrypted and never shown again."
      submitLabel="Save"
      onClose={onClose}
      onSubmit={({ getText, getRawText, formData }) => {
        const body = {
          name: channel?.name ?? getText("name"),
          type,
          url: getText("url"),
          secret: getRawText("secret"),
          fallback: isGlobalAdmin ? formData.has("fallback") : channel?.fallback,
        };
        return channel
          ? api.PUT("/api/v1/channels", { body: { ...body, version: channel.version } })
          : api.POST("/api/v1/channels", { body: { ...body, team: getText("team") || null } });
      }}
    >
      {!channel && (
        <Field label="Name">
          <input name="name" required />
        </Field>
      )}
      <SegmentedControl
        label="Type"
        value={type}
        onChange={setType}
        options={[
          ["apprise", "Chat, pager or email"],
          ["webhook", "Signed webhook"],
        ]}
      />
      <Field
        label="URL"
        hint={
          type === "apprise" ? (
            <>{examples}Any other Apprise URL is also supported.</>
          ) : (
            "Each notification is sent as a POST request with a JSON body."
          )
        }
      >
        <input name="url" spellCheck={false} {...secretInputProps} />
      </Field>
      {type === "webhook" && (
        <Field label="Secret" hint="The receiver uses it to verify the Webhook-Signature header.">
          <input name="secret" type="password" {...secretInputProps} autoComplete="new-password" />
        </Field>
      )}
      {!channel && <TeamField hint="A team's channel receives only that team's alerts." />}
      {isGlobalAdmin && (
        <Switch
          name="fallback"
          label="Fallback"
          hint="Send the alerts that match no route here. If no channel is a fallback, they go to every channel."
          defaultChecked={channel?.fallback}
        />
      )}
    </FormDialog>
  );
}
