import { Bell, Pencil, SearchX, Trash2 } from "lucide-react";
import { type ComponentType, useState } from "react";
import { api, useQuery } from "@/api/client";
import {
  ALL_TEAMS,
  Button,
  Card,
  CheckboxGroup,
  EmptyState,
  Field,
  FormDialog,
  type FormValues,
  formatCount,
  Link,
  Menu,
  MenuItem,
  Notice,
  navigateTo,
  Page,
  QueryBoundary,
  selectTeam,
  useIsGlobalAdmin,
  useParams,
} from "@/components";
import { EscalationDialog, formatEscalation, formatReminders } from "./Escalation";
import { MatchDialog, MatchTags } from "./Match";
import { Members } from "./Members";
import { showWarnings, type Team, type TeamDialogProps, updateTeam, useTeams } from "./team";

export default function TeamPage() {
  const { name } = useParams();
  return (
    <QueryBoundary query={useTeams({ ignoreSelection: true })}>
      {({ items }) => {
        const team = items.find((item) => item.name === name);
        return team ? (
          <TeamView team={team} />
        ) : (
          <EmptyState icon={SearchX} title={`You administer no team named ${name}`} />
        );
      }}
    </QueryBoundary>
  );
}

function TeamView({ team }: { team: Team }) {
  const isGlobalAdmin = useIsGlobalAdmin();
  const [dialog, setDialog] = useState<{ Component: ComponentType<TeamDialogProps>; team: Team }>();
  const openDialog = (Component: ComponentType<TeamDialogProps>) => () => setDialog({ Component, team });
  const hasChannels = Boolean(team.channels?.length);
  return (
    <Page
      title={team.name}
      breadcrumbs={[["Teams", "/teams"]]}
      description={!isGlobalAdmin && "Only an administrator for all pipelines can change a team's DAGs and members."}
      actions={
        isGlobalAdmin && (
          <Menu>
            <MenuItem icon={Trash2} variant="danger" onClick={openDialog(RemoveDialog)}>
              Remove team
            </MenuItem>
          </Menu>
        )
      }
    >
      <Card
        title="DAGs"
        caption={
          <Link className="link" href="/pipelines" onClick={() => selectTeam(team.name)}>
            {formatCount(team.dag_count, "DAG")}
          </Link>
        }
        actions={
          isGlobalAdmin && (
            <Button icon={Pencil} onClick={openDialog(MatchDialog)}>
              Edit match
            </Button>
          )
        }
      >
        <MatchTags match={team.match} />
      </Card>
      <Card
        title="Notifications"
        actions={
          <>
            {isGlobalAdmin && (
              <Button icon={Bell} onClick={openDialog(ChannelsDialog)}>
                Select channels
              </Button>
            )}
            {hasChannels && (
              <Button icon={Pencil} onClick={openDialog(EscalationDialog)}>
                Edit escalation
              </Button>
            )}
          </>
        }
      >
        <p>
          {hasChannels
            ? `Notify ${formatEscalation(team)}. ${formatReminders(team)}`
            : "The team has no channel, so its alerts go to the channels that belong to no team, or to the fallbacks."}
        </p>
      </Card>
      <Members team={team} />
      {dialog && <dialog.Component team={dialog.team} onClose={() => setDialog(undefined)} />}
    </Page>
  );
}

function ChannelsDialog({ team, onClose }: TeamDialogProps) {
  const allChannels = useQuery("get", "/api/v1/channels", ALL_TEAMS);
  const [channels, setChannels] = useState(team.channels ?? []);
  const releasedChannels = team.exclusive_channels.filter((name) => !channels.includes(name));
  function saveChannels() {
    const steps = team.escalation?.steps
      ?.map((step) => ({ ...step, channels: step.channels.filter((name) => channels.includes(name)) }))
      .filter((step) => step.channels.length);
    return updateTeam(team, { channels, escalation: { ...team.escalation, steps } });
  }
  return (
    <FormDialog
      title={`Channels of ${team.name}`}
      description="A channel that belongs to teams receives only their alerts, and needs no route."
      submitLabel="Save"
      onChange={({ currentTarget }) => setChannels(new FormData(currentTarget).getAll("channels").map(String))}
      onSubmit={saveChannels}
      onClose={onClose}
    >
      <QueryBoundary query={allChannels}>
        {({ items }) => (
          <CheckboxGroup
            name="channels"
            label="Channels"
            options={items.map(({ name }) => [name, name])}
            defaultValue={team.channels}
          />
        )}
      </QueryBoundary>
      <p className="muted">
        Create channels on the{" "}
        <Link className="link" href="/notifications">
          Notifications
        </Link>{" "}
        page.
      </p>
      {releasedChannels.length > 0 && (
        <Notice tone="warning">
          Without a team, {releasedChannels.join(", ")} can receive the alerts of every team.
        </Notice>
      )}
    </FormDialog>
  );
}

function RemoveDialog({ team: { name, exclusive_channels }, onClose }: TeamDialogProps) {
  async function removeTeam({ getText }: FormValues) {
    const channels = (getText("channels") || undefined) as "remove" | "keep" | undefined;
    showWarnings((await api.DELETE("/api/v1/teams", { params: { query: { name, channels } } })).data);
    navigateTo("/teams");
  }
  return (
    <FormDialog
      title={`Remove ${name}?`}
      description="Its members lose their permissions for its DAGs, and its tokens are revoked. The DAGs and their history are kept."
      submitLabel="Remove"
      variant="danger"
      onSubmit={removeTeam}
      onClose={onClose}
    >
      {exclusive_channels.length > 0 && (
        <Field label="Its channels" hint={`No other team has ${exclusive_channels.join(", ")}.`}>
          <select name="channels">
            <option value="remove">Remove them too</option>
            <option value="keep">Keep them: they can receive every team's alerts</option>
          </select>
        </Field>
      )}
    </FormDialog>
  );
}
