import { Pencil, Plus, Split, Trash2 } from "lucide-react";
import { useState } from "react";
import { api, FormError, type Schema, useQuery } from "@/api/client";
import {
  Button,
  Card,
  CheckboxGroup,
  type Column,
  EmptyState,
  Field,
  FormDialog,
  Menu,
  MenuItem,
  QueryBoundary,
  Table,
} from "@/components";
import { MatcherFields, MatcherTags, readMatcher } from "./Matcher";

type Route = Schema["RouteState"];

export function Routes({ channels }: { channels: string[] }) {
  const routes = useQuery("get", "/api/v1/routes");
  const [routeToEdit, setRouteToEdit] = useState<Route | "new">();
  const [nameToRemove, setNameToRemove] = useState<string>();
  const columns: Column<Route>[] = [
    { title: "Name", renderCell: ({ name }) => <strong>{name}</strong> },
    { title: "Matches", renderCell: ({ match }) => <MatcherTags match={match} />, isFlexible: true },
    { title: "Channels", renderCell: (route) => route.channels.join(", "), hideOnMobile: true },
    {
      title: "",
      renderCell: (route) => (
        <Menu>
          <MenuItem icon={Pencil} onClick={() => setRouteToEdit(route)}>
            Edit
          </MenuItem>
          <MenuItem icon={Trash2} variant="danger" onClick={() => setNameToRemove(route.name)}>
            Remove
          </MenuItem>
        </Menu>
      ),
    },
  ];
  const emptyState = (
    <EmptyState icon={Split} title="No routes">
      A channel of no team receives all incidents. Add a route to filter them by source, tag, owner or alert kind.
    </EmptyState>
  );
  return (
    <Card
      title="Routes"
      flush
      actions={
        <Button icon={Plus} onClick={() => setRouteToEdit("new")}>
          Add route
        </Button>
      }
    >
      <QueryBoundary query={routes}>
        {({ items }) => <Table rows={items} columns={columns} getRowKey={({ name }) => name} emptyState={emptyState} />}
      </QueryBoundary>
      {routeToEdit && (
        <RouteDialog
          route={routeToEdit === "new" ? undefined : routeToEdit}
          channels={channels}
          onClose={() => setRouteToEdit(undefined)}
        />
      )}
      {nameToRemove && (
        <FormDialog
          title={`Remove ${nameToRemove}?`}
          description="A channel that belongs to no route receives all incidents, unless it is a fallback."
          submitLabel="Remove"
          variant="danger"
          onClose={() => setNameToRemove(undefined)}
          onSubmit={() => api.DELETE("/api/v1/routes", { params: { query: { name: nameToRemove } } })}
        />
      )}
    </Card>
  );
}

function RouteDialog({ route, channels, onClose }: { route?: Route; channels: string[]; onClose: () => void }) {
  return (
    <FormDialog
      title={route ? `Edit ${route.name}` : "Add route"}
      submitLabel="Save"
      isWide
      onClose={onClose}
      onSubmit={async (values) => {
        const selectedChannels = values.formData.getAll("channels").map(String);
        if (!selectedChannels.length)
          throw new FormError([{ field: "channels", message: "Select at least one channel." }]);
        const body = {
          name: route?.name ?? values.getText("name"),
          match: readMatcher(values),
          channels: selectedChannels,
        };
        return route
          ? api.PUT("/api/v1/routes", { body: { ...body, version: route.version } })
          : api.POST("/api/v1/routes", { body });
      }}
    >
      {!route && (
        <Field label="Name">
          <input name="name" required />
        </Field>
      )}
      <CheckboxGroup
        name="channels"
        label="Channels"
        options={channels.map((name) => [name, name])}
        defaultValue={route?.channels}
      />
      <MatcherFields match={route?.match} />
    </FormDialog>
  );
}
