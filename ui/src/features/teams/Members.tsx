import { Pencil, Plus, Trash2, UsersRound } from "lucide-react";
import { useState } from "react";
import { type Schema, useQuery } from "@/api/client";
import {
  Button,
  Card,
  type Column,
  EmptyState,
  Field,
  FormDialog,
  type FormValues,
  Menu,
  MenuItem,
  Table,
  Tag,
  useIsGlobalAdmin,
} from "@/components";
import { PermissionField, readPermission } from "../users/PermissionField";
import { type Team, type TeamDialogProps, updateTeam } from "./team";

type Member = Schema["TeamMember"];
type MemberKind = keyof typeof KIND_LABELS;

const KIND_LABELS = { user: "User", group: "Group", oidc_group: "OIDC group" };

const getKind = ({ user, group }: Member): MemberKind => (user ? "user" : group ? "group" : "oidc_group");
const getName = (member: Member) => member[getKind(member)];
const getKey = (member: Member) => `${getKind(member)} ${getName(member)}`;
const excludeMember = ({ members = [] }: Team, member: Member) =>
  members.filter((other) => getKey(other) !== getKey(member));

export function Members({ team }: { team: Team }) {
  const isGlobalAdmin = useIsGlobalAdmin();
  const [edit, setEdit] = useState<{ team: Team; member?: Member }>();
  const columns: Column<Member>[] = [
    { title: "Name", renderCell: (member) => <strong>{getName(member)}</strong> },
    { title: "Kind", renderCell: (member) => KIND_LABELS[getKind(member)], hideOnMobile: true },
    { title: "Permission", renderCell: ({ permission }) => <Tag>{permission}</Tag> },
  ];
  const actionsColumn: Column<Member> = {
    title: "",
    renderCell: (member) => (
      <Menu>
        <MenuItem icon={Pencil} onClick={() => setEdit({ team, member })}>
          Edit permission
        </MenuItem>
        <MenuItem
          icon={Trash2}
          variant="danger"
          onClick={() => updateTeam(team, { members: excludeMember(team, member) })}
        >
          Remove from team
        </MenuItem>
      </Menu>
    ),
  };
  return (
    <Card
      title="Members"
      flush
      actions={
        isGlobalAdmin && (
          <Button icon={Plus} onClick={() => setEdit({ team })}>
            Add member
          </Button>
        )
      }
    >
      <Table
        rows={team.members ?? []}
        columns={isGlobalAdmin ? [...columns, actionsColumn] : columns}
        getRowKey={(member) => `${getKey(member)} ${member.permission}`}
        emptyState={
          <EmptyState icon={UsersRound} title="No members">
            A user, a group or a group of your identity provider can have a permission for this team's DAGs.
          </EmptyState>
        }
      />
      {edit && <MemberDialog {...edit} onClose={() => setEdit(undefined)} />}
    </Card>
  );
}

function MemberDialog({ team, member, onClose }: TeamDialogProps & { member?: Member }) {
  const [kind, setKind] = useState<MemberKind>("user");
  const usernames = useQuery("get", "/api/v1/people").data?.items.map(({ username }) => username);
  const groupNames = useQuery("get", "/api/v1/groups").data?.items.map(({ name }) => name);
  function saveMember(values: FormValues) {
    const saved = { ...(member ?? { [kind]: values.getText(kind) }), permission: readPermission(values) ?? undefined };
    return updateTeam(team, { members: [...excludeMember(team, saved), saved] });
  }
  const nameField =
    kind === "oidc_group" ? (
      <Field label="Name" hint="The group's name or id, exactly as your identity provider sends it.">
        <input name={kind} required />
      </Field>
    ) : (
      <Field label="Name" hint="Invite users and create groups on the Users page.">
        <select key={kind} name={kind} required>
          <option value="">Select…</option>
          {(kind === "user" ? usernames : groupNames)?.map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      </Field>
    );
  return (
    <FormDialog
      title={member ? `${getName(member)} in ${team.name}` : `Add a member to ${team.name}`}
      submitLabel="Save"
      onSubmit={saveMember}
      onClose={onClose}
    >
      {!member && (
        <>
          <Field label="Kind">
            <select value={kind} onChange={({ target }) => setKind(target.value as MemberKind)}>
              {Object.entries(KIND_LABELS).map(([value, label]) => (
                <option key={value} value={value}>
                  {label}
                </option>
              ))}
            </select>
          </Field>
          {nameField}
        </>
      )}
      <PermissionField value={member?.permission ?? "can_run_pipelines"} isRequired isForTeam />
    </FormDialog>
  );
}
