import { Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { api, PAGINATION_OPTIONS, useInfiniteQuery } from "@/api/client";
import { Button, Card, EmptyState, Field, FormDialog, type FormValues, Page, PagedTable } from "@/components";

const addAlias = ({ getText }: FormValues) =>
  api.POST("/api/v1/lineage/aliases", {
    body: {
      namespace: getText("namespace"),
      name: getText("name") || null,
      to_namespace: getText("to_namespace"),
      to_name: getText("to_name") || null,
    },
  });

export default function Aliases() {
  const aliases = useInfiniteQuery("get", "/api/v1/lineage/aliases", { params: { query: {} } }, PAGINATION_OPTIONS);
  const [isAdding, setAdding] = useState(false);
  return (
    <Page
      title="Aliases"
      breadcrumbs={[["Lineage", "/lineage"]]}
      description="Differences in letter case, default ports, URIs and symlinks are resolved automatically. An alias merges dataset names that differ in other ways."
      actions={
        <Button variant="primary" icon={Plus} permission="can_admin" onClick={() => setAdding(true)}>
          Add alias
        </Button>
      }
    >
      <Card flush>
        <PagedTable
          query={aliases}
          getRowKey={({ namespace, name }) => JSON.stringify([namespace, name])}
          columns={[
            { title: "Alias", renderCell: ({ namespace, name }) => `${namespace} ${name ?? ""}` },
            { title: "Alias of", renderCell: ({ to_namespace, to_name }) => `${to_namespace} ${to_name ?? ""}` },
            {
              title: "",
              renderCell: ({ namespace, name }) => (
                <Button
                  variant="ghost"
                  icon={Trash2}
                  label="Remove"
                  permission="can_admin"
                  onClick={() => api.DELETE("/api/v1/lineage/aliases", { params: { query: { namespace, name } } })}
                />
              ),
            },
          ]}
          emptyState={
            <EmptyState title="No aliases">
              Add an alias when a dataset appears under two names, for example behind a connection pooler or on a
              replica.
            </EmptyState>
          }
        />
      </Card>
      {isAdding && (
        <FormDialog title="Add alias" submitLabel="Add" onClose={() => setAdding(false)} onSubmit={addAlias}>
          <Field label="Namespace">
            <input name="namespace" required placeholder="postgres://pgbouncer:6432" />
          </Field>
          <Field label="Name" hint="Leave both names empty to merge all datasets of the two namespaces.">
            <input name="name" />
          </Field>
          <Field label="Canonical namespace">
            <input name="to_namespace" required placeholder="postgres://db:5432" />
          </Field>
          <Field label="Canonical name">
            <input name="to_name" />
          </Field>
        </FormDialog>
      )}
    </Page>
  );
}
