import { useState } from "react";
import { api, type Schema } from "@/api/client";
import { Field, FormAction, FormDialog, type FormValues, Notice, navigateTo } from "@/components";
import { buildWarehouseUrl, WAREHOUSE_KIND_LABELS, type Warehouse, type WarehouseKind } from "./warehouse";

type Settings = Schema["WarehouseRequest"]["settings"];
type FieldDefinition = { name: keyof Settings; label: string; example?: string; hint?: string; required?: boolean };

const NAMESPACE_FIELD: FieldDefinition = {
  name: "namespace",
  label: "Namespace",
  hint: "Required only if Airflow uses a different host name.",
};
const POLL_INTERVAL_FIELD: FieldDefinition = {
  name: "poll_s",
  label: "Poll interval (s)",
  example: "3600",
  hint: "The warehouse bills each poll.",
};
const SOURCE_FIELD: FieldDefinition = {
  name: "source",
  label: "Source",
  hint: "Match tags to this source's tasks only.",
};

const FIELDS_BY_KIND: Record<WarehouseKind, FieldDefinition[]> = {
  postgres: [
    { name: "host", label: "Host", required: true },
    { name: "port", label: "Port", example: "5432" },
    { name: "database", label: "Database", required: true },
    { name: "other_databases", label: "Other databases", example: "sales, finance" },
    { name: "username", label: "Username", hint: "Leave empty to import log files instead." },
    { name: "sslmode", label: "SSL mode", example: "prefer" },
    NAMESPACE_FIELD,
    SOURCE_FIELD,
    { name: "poll_s", label: "Poll interval (s)", example: "120" },
  ],
  snowflake: [
    { name: "account", label: "Account", example: "org-account", required: true },
    { name: "username", label: "Username", required: true },
    { name: "role", label: "Role" },
    { name: "compute", label: "Virtual warehouse" },
    NAMESPACE_FIELD,
    SOURCE_FIELD,
    POLL_INTERVAL_FIELD,
  ],
  bigquery: [
    { name: "project", label: "Project", required: true },
    { name: "region", label: "Region", example: "eu", required: true },
    SOURCE_FIELD,
    POLL_INTERVAL_FIELD,
  ],
  export: [
    { name: "namespace", label: "Namespace", example: "redshift://cluster.region:5439", required: true },
    { name: "dialect", label: "SQL dialect", hint: "Required only if it differs from the namespace's scheme." },
    { name: "database", label: "Default database" },
    SOURCE_FIELD,
  ],
};
const SECRET_LABELS: Partial<Record<WarehouseKind, string>> = {
  postgres: "Password",
  snowflake: "Private key, token or password",
  bigquery: "Service account key",
};

export function WarehouseDialog({ warehouse, onClose }: { warehouse?: Warehouse; onClose: () => void }) {
  const [kind, setKind] = useState<WarehouseKind>(warehouse?.settings.kind ?? "postgres");
  // The fields keep the values that they were opened with, although `warehouse` is polled.
  const [version] = useState(warehouse?.version);
  const [testSummary, setTestSummary] = useState<string>();

  function buildRequestBody({ getText, getRawText, getList }: FormValues) {
    const entries = FIELDS_BY_KIND[kind].map(({ name }) => [
      name,
      name === "other_databases" ? getList(name) : getText(name) || null,
    ]);
    const settings = { ...warehouse?.settings, ...Object.fromEntries(entries), kind } as Settings;
    return { name: warehouse?.name ?? getText("name"), settings, secret: getRawText("secret") };
  }
  async function saveWarehouse(values: FormValues) {
    const body = buildRequestBody(values);
    await (warehouse
      ? api.PUT("/api/v1/warehouses", { body: { ...body, version } })
      : api.POST("/api/v1/warehouses", { body }));
    if (!warehouse) navigateTo(buildWarehouseUrl(body.name));
  }
  async function testConnection(values: FormValues) {
    setTestSummary(undefined);
    setTestSummary((await api.POST("/api/v1/warehouses/test", { body: buildRequestBody(values) })).data?.summary);
  }
  const secretLabel = SECRET_LABELS[kind];
  return (
    <FormDialog
      title={warehouse ? `Edit ${warehouse.name}` : "Add warehouse"}
      submitLabel={warehouse ? "Save" : "Add"}
      isWide
      onChange={() => setTestSummary(undefined)}
      onSubmit={saveWarehouse}
      onClose={onClose}
      actions={secretLabel && <FormAction onClick={testConnection}>Test connection</FormAction>}
    >
      {!warehouse && (
        <div className="fields">
          <Field label="Name">
            <input name="name" required />
          </Field>
          <Field label="Kind">
            <select value={kind} onChange={({ target }) => setKind(target.value as WarehouseKind)}>
              {Object.entries(WAREHOUSE_KIND_LABELS).map(([value, label]) => (
                <option key={value} value={value}>
                  {label}
                </option>
              ))}
            </select>
          </Field>
        </div>
      )}
      <div className="fields" key={kind}>
        {FIELDS_BY_KIND[kind].map(({ name, label, example, hint, required }) => (
          <Field key={name} label={label} hint={hint}>
            <input
              {...{ name, required }}
              placeholder={example}
              defaultValue={String(warehouse?.settings[name] ?? "")}
            />
          </Field>
        ))}
      </div>
      {secretLabel && (
        <Field
          label={secretLabel}
          hint={warehouse?.has_secret ? "Leave empty to keep the stored value." : "Stored encrypted."}
        >
          {kind === "postgres" ? (
            <input name="secret" type="password" autoComplete="new-password" />
          ) : (
            <textarea name="secret" className="mono" rows={3} spellCheck={false} autoComplete="off" />
          )}
        </Field>
      )}
      {testSummary && <Notice tone="success">{testSummary}</Notice>}
    </FormDialog>
  );
}
