import { Pencil, Plus, Trash2, Users } from "lucide-react";
import { useState } from "react";
import { api, PAGINATION_OPTIONS, type Schema, useInfiniteQuery } from "@/api/client";
import { Button, Card, EmptyState, EmptyValue, Field, FormDialog, Menu, MenuItem, PagedTable, Tag } from "@/components";
import { PermissionField, readPermission } from "./PermissionField";

export function Groups() {
  const groups = useInfiniteQuery("get", "/api/v1/groups", {}, PAGINATION_OPTIONS);
  const [groupToEdit, setGroupToEdit] = useState<Partial<Schema["GroupView"]>>();
  const [nameToRemove, setNameToRemove] = useState<string>();

  return (
    <Card
      title="Groups"
      flush
      actions={
        <Button icon={Plus} onClick={() => setGroupToEdit({})}>
          New group
        </Button>
      }
    >
      <PagedTable
        query={groups}
        getRowKey={(group) => group.name}
        emptyState={
          <EmptyState icon={Users} title="No groups">
            Create a group to grant a permission to several users, or to a group from your identity provider.
          </EmptyState>
        }
        columns={[
          { title: "Name", isFlexible: true, renderCell: (group) => <strong>{group.name}</strong> },
          {
            title: "Permission",
            renderCell: ({ permission }) => (permission ? <Tag>{permission}</Tag> : <EmptyValue />),
          },
          { title: "OIDC group", hideOnMobile: true, renderCell: (group) => group.oidc_group ?? <EmptyValue /> },
          {
            title: "",
            renderCell: (group) => (
              <Menu>
                <MenuItem icon={Pencil} onClick={() => setGroupToEdit(group)}>
                  Edit
                </MenuItem>
                <MenuItem icon={Trash2} variant="danger" onClick={() => setNameToRemove(group.name)}>
                  Remove
                </MenuItem>
              </Menu>
            ),
          },
        ]}
      />
      {groupToEdit && (
        <FormDialog
          title={groupToEdit.name ?? "New group"}
          submitLabel="Save"
          onSubmit={(values) => {
            const { name, version } = groupToEdit;
            const fields = { permission: readPermission(values), oidc_group: values.getText("oidc_group") || null };
            return name
              ? api.PUT("/api/v1/groups", { body: { ...fields, name, version } })
              : api.POST("/api/v1/groups", { body: { ...fields, name: values.getText("name") } });
          }}
          onClose={() => setGroupToEdit(undefined)}
        >
          {!groupToEdit.name && (
            <Field label="Name">
              <input name="name" required />
            </Field>
          )}
          <PermissionField value={groupToEdit.permission} />
          <Field label="OIDC group" hint="Optional. Members of this identity provider group belong to this group.">
            <input name="oidc_group" defaultValue={groupToEdit.oidc_group ?? ""} />
          </Field>
        </FormDialog>
      )}
      {nameToRemove && (
        <FormDialog
          title={`Remove ${nameToRemove}?`}
          description="Its members keep their accounts, but lose the permission that the group granted."
          submitLabel="Remove"
          variant="danger"
          onSubmit={() => api.DELETE("/api/v1/groups", { params: { query: { name: nameToRemove } } })}
          onClose={() => setNameToRemove(undefined)}
        />
      )}
    </Card>
  );
}
