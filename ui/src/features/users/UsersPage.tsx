import { Ban, KeyRound, Pencil, Plus, Undo2, Users } from "lucide-react";
import { useState } from "react";
import { api, PAGINATION_OPTIONS, type Schema, useInfiniteQuery, useQuery } from "@/api/client";
import {
  Badge,
  Button,
  buildUrl,
  Card,
  Dialog,
  EmptyState,
  EmptyValue,
  Field,
  FormDialog,
  type FormValues,
  Link,
  Menu,
  MenuItem,
  Page,
  PagedTable,
  Switch,
  Tag,
  Time,
  useSession,
} from "@/components";
import { Code } from "@/components/Code";
import { Groups } from "./Groups";
import { PermissionField, readPermission } from "./PermissionField";

type User = Schema["User"];

export default function UsersPage() {
  const users = useInfiniteQuery("get", "/api/v1/people", {}, PAGINATION_OPTIONS);
  const [userToEdit, setUserToEdit] = useState<User | "new">();
  const [usernameToReset, setUsernameToReset] = useState<string>();
  const [link, setLink] = useState<string>();
  const { name: ownUsername, teams } = useSession();

  return (
    <Page
      title="Users"
      description="A user has the highest permission that is granted directly or through a group. Changes apply immediately."
      actions={
        <Button variant="primary" icon={Plus} onClick={() => setUserToEdit("new")}>
          Invite user
        </Button>
      }
    >
      <Card flush>
        <PagedTable
          query={users}
          getRowKey={(user) => user.username}
          emptyState={
            <EmptyState icon={Users} title="No users">
              Invite the engineers who are on call.
            </EmptyState>
          }
          columns={[
            { title: "Name", isFlexible: true, renderCell: (user) => <UserName user={user} /> },
            {
              title: "Permission",
              renderCell: ({ permissions }) => (permissions.length ? <Tag>{permissions.at(-1)}</Tag> : <EmptyValue />),
            },
            ...(teams.length ? [{ title: "Teams", renderCell: (user: User) => <TeamPermissions user={user} /> }] : []),
            { title: "Groups", hideOnMobile: true, renderCell: (user) => user.groups.join(", ") || <EmptyValue /> },
            { title: "Last sign-in", hideOnMobile: true, renderCell: (user) => <Time at={user.signed_in_at} /> },
            {
              title: "",
              renderCell: (user) => {
                const { username, is_disabled } = user;
                return (
                  <Menu>
                    <MenuItem icon={Pencil} onClick={() => setUserToEdit(user)}>
                      Edit permission and groups
                    </MenuItem>
                    <MenuItem icon={KeyRound} onClick={() => setUsernameToReset(username)}>
                      Reset password
                    </MenuItem>
                    <MenuItem
                      icon={is_disabled ? Undo2 : Ban}
                      onClick={() => api.PATCH("/api/v1/people", { body: { username, is_disabled: !is_disabled } })}
                    >
                      {is_disabled ? "Enable" : "Disable"}
                    </MenuItem>
                  </Menu>
                );
              },
            },
          ]}
        />
      </Card>
      <Groups />
      {userToEdit && (
        <UserDialog
          user={userToEdit === "new" ? undefined : userToEdit}
          onInvited={setLink}
          onClose={() => setUserToEdit(undefined)}
        />
      )}
      {usernameToReset && (
        <FormDialog
          title={`Reset the password of ${usernameToReset}?`}
          description={
            usernameToReset === ownUsername
              ? "Your other sessions are signed out, and you receive a link to set a new password. If you are the only administrator, your password stays valid until you use the link."
              : "All of the user's sessions are signed out. You receive a link with which the user sets a new password."
          }
          submitLabel="Reset"
          variant="danger"
          onSubmit={async () =>
            setLink((await api.POST("/api/v1/people/reset", { body: { username: usernameToReset } })).data?.link)
          }
          onClose={() => setUsernameToReset(undefined)}
        />
      )}
      {link && (
        <Dialog
          title="Send this link to the user"
          description="The link lets the user set a password. It can be used once, and expires after seven days."
          onClose={() => setLink(undefined)}
        >
          <Code text={link} />
        </Dialog>
      )}
    </Page>
  );
}

function UserName({ user }: { user: User }) {
  return (
    <span className="row wrap">
      <strong className="break-words">{user.username}</strong>
      {user.is_disabled && <Badge tone="danger">Disabled</Badge>}
      {user.uses_oidc && <Badge tone="neutral">Single sign-on</Badge>}
      {user.has_suspended_groups && <Badge tone="warning">Groups unconfirmed</Badge>}
      {!user.signed_in_at && <Badge tone="warning">Invited</Badge>}
    </span>
  );
}

function TeamPermissions({ user }: { user: User }) {
  if (!user.team_permissions.length) return <EmptyValue />;
  return user.team_permissions.map(({ team, permission }) => (
    <div key={team}>
      <Link className="link" href={buildUrl("/team", { name: team })}>
        {team}
      </Link>{" "}
      <span className="muted small">{permission}</span>
    </div>
  ));
}

function UserDialog({
  user,
  onInvited,
  onClose,
}: {
  user?: User;
  onInvited: (link?: string) => void;
  onClose: () => void;
}) {
  const groups = useQuery("get", "/api/v1/groups").data?.items;
  const hasTeams = useSession().teams.length > 0;

  async function saveUser(values: FormValues) {
    const body = {
      username: user?.username ?? values.getText("username"),
      permission: readPermission(values),
      groups: groups && values.formData.getAll("groups").map(String),
    };
    if (user) await api.PATCH("/api/v1/people", { body: { ...body, version: user.version } });
    else onInvited((await api.POST("/api/v1/people", { body })).data?.link);
  }
  return (
    <FormDialog
      title={user?.username ?? "Invite user"}
      submitLabel={user ? "Save" : "Create link"}
      onSubmit={saveUser}
      onClose={onClose}
    >
      {!user && (
        <Field label="Name" hint="The username. For single sign-on, enter the user's email address.">
          <input name="username" required />
        </Field>
      )}
      <PermissionField
        value={user ? user.permission : hasTeams ? null : "can_view_pipelines"}
        hint={
          hasTeams &&
          "It applies to all pipelines. To limit the user to a team, choose None, and add them on the team's page."
        }
      />
      {groups?.map(({ name }) => (
        <Switch
          key={name}
          label={`Member of ${name}`}
          name="groups"
          value={name}
          defaultChecked={user?.groups.includes(name)}
        />
      ))}
    </FormDialog>
  );
}
