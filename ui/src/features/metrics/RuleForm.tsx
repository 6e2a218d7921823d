import { ChevronRight } from "lucide-react";
import type { MethodResponse } from "openapi-fetch";
import { useState } from "react";
import { api, hasStatus, NO_REFETCH, type Schema, useQuery } from "@/api/client";
import {
  ALL_TEAMS,
  Button,
  Field,
  Form,
  FormAction,
  type FormValues,
  Notice,
  QueryBoundary,
  Tag,
  toast,
  useFieldErrors,
  useHasPermission,
} from "@/components";
import { HolidaySelect } from "../deadlines/HolidaySelect";
import "./metrics.css";

export type Scope = { source?: string; tag?: string; dag_id?: string; task_id?: string };
type Rule = Schema["MetricSettings"];
type Preview = MethodResponse<typeof api, "post", "/api/v1/metric-settings/preview">;
type Setting = Rule["own"];

const NUMBER_FIELD_LABELS = {
  consecutive_failures: "Notify after failures in a row",
  history: "Baseline samples",
  min_change_s: "Minimum change (s)",
  min_s: "Fixed lower limit (s)",
  max_s: "Fixed upper limit (s)",
} as const;
const getNumberFields = (rule: Rule) =>
  (Object.keys(NUMBER_FIELD_LABELS) as (keyof typeof NUMBER_FIELD_LABELS)[]).filter((field) =>
    rule.fields.includes(field),
  );

function readSettings({ getText, getNumber }: FormValues, rules: Rule[]) {
  const readSetting = (rule: Rule): Setting => ({
    enabled: { on: true, off: false }[getText(`${rule.metric}.enabled`)],
    sensitivity: (getText(`${rule.metric}.sensitivity`) as Setting["sensitivity"]) || null,
    backfills: { on: true, off: false }[getText(`${rule.metric}.backfills`)],
    holidays: getText(`${rule.metric}.holidays`) || null,
    ...Object.fromEntries(getNumberFields(rule).map((field) => [field, getNumber(`${rule.metric}.${field}`)])),
  });
  return { metrics: Object.fromEntries(rules.map((rule) => [rule.metric, readSetting(rule)])) };
}

/** The unsaved values, by the name of their form field. */
type Edits = Record<string, string>;

/**
 * Edits the alert settings of `scope`. An empty field inherits its value from the enclosing scopes.
 * Unsaved edits stay in the form when `scope` changes or its settings are reloaded.
 */
export function RuleForm({ scope }: { scope: Scope }) {
  const rules = useQuery("get", "/api/v1/metric-settings", { params: { query: scope } }, { ...NO_REFETCH, gcTime: 0 });
  const [edits, setEdits] = useState<Edits>({});
  const [resetCount, setResetCount] = useState(0);
  async function reloadRules(keptEdits: Edits) {
    await rules.refetch();
    setEdits(keptEdits);
    setResetCount((count) => count + 1);
  }
  return (
    <QueryBoundary query={rules}>
      {({ items, version }) => (
        <RuleList
          key={JSON.stringify([scope, version, resetCount])}
          {...{ scope, version, edits, reloadRules }}
          rules={items}
          onEdit={(name, value) => setEdits((current) => ({ ...current, [name]: value }))}
        />
      )}
    </QueryBoundary>
  );
}

type RuleListProps = {
  scope: Scope;
  rules: Rule[];
  version: string;
  edits: Edits;
  onEdit: (name: string, value: string) => void;
  reloadRules: (keptEdits: Edits) => Promise<void>;
};

function RuleList({ scope, rules, version, edits, onEdit, reloadRules }: RuleListProps) {
  const [hasKeptEdits] = useState(Object.keys(edits).length > 0);
  const [hasConflict, setConflict] = useState(false);
  const [preview, setPreview] = useState<Preview>();
  const isAdmin = useHasPermission()("can_admin");
  const buildRequest = (values: FormValues) => ({
    ...ALL_TEAMS,
    params: { query: scope },
    body: { ...readSettings(values, rules), version },
  });

  async function showPreview(values: FormValues) {
    setPreview((await api.POST("/api/v1/metric-settings/preview", buildRequest(values))).data);
  }
  async function saveRules(values: FormValues) {
    try {
      await api.PUT("/api/v1/metric-settings", buildRequest(values));
    } catch (error) {
      setConflict(hasStatus(error, 409));
      throw error;
    }
    toast.success("Alert rules saved");
    // A rule that this scope does not have was not saved.
    await reloadRules(Object.fromEntries(Object.entries(edits).filter(([name]) => !values.isChecked(name))));
  }
  return (
    <Form
      submitLabel="Save"
      permission="can_admin"
      onSubmit={saveRules}
      onChange={({ target }) => {
        if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement)
          onEdit(target.name, target.value);
        setPreview(undefined);
      }}
      actions={
        <>
          {Object.keys(edits).length > 0 && <Button onClick={() => reloadRules({})}>Discard edits</Button>}
          {hasConflict && <Button onClick={() => reloadRules(edits)}>Reload and keep edits</Button>}
          <FormAction permission="can_admin" onClick={showPreview}>
            Preview
          </FormAction>
        </>
      }
    >
      {hasKeptEdits && (
        <Notice tone="warning" title="Your unsaved edits were kept">
          Save applies those that are shown below to the scope that is selected now.
        </Notice>
      )}
      <fieldset className="list rules" disabled={!isAdmin}>
        {rules.map((rule) => (
          <RuleRow key={rule.metric} rule={rule} edits={edits} />
        ))}
      </fieldset>
      {preview && (
        <Notice tone="accent" title={preview.summary}>
          {preview.items.map(({ metric, label, alerts_now, alerts_after }) => (
            <div key={metric} className={alerts_now || alerts_after ? undefined : "muted"}>
              {label}: {alerts_now} with the current settings, {alerts_after} with the new settings
            </div>
          ))}
          {preview.skipped.map(({ metric, label, reason }) => (
            <div key={metric} className="muted">
              {label}: cannot be previewed. {reason}
            </div>
          ))}
          {preview.dags_checked < preview.dags_total &&
            `The preview covers ${preview.dags_checked} of ${preview.dags_total} DAGs.`}
        </Notice>
      )}
    </Form>
  );
}

const formatSwitch = (value?: boolean | null) => (value == null ? "" : value ? "on" : "off");

function RuleRow({ rule, edits }: { rule: Rule; edits: Edits }) {
  const { metric, label, description, fields, own: overrides, inherited } = rule;
  const hasOverrides = fields.some((field) => field !== "enabled" && overrides[field as keyof Setting] != null);
  const getEdit = (field: string) => edits[`${metric}.${field}`];
  const [isOpen, setOpen] = useState(
    hasOverrides || fields.some((field) => field !== "enabled" && getEdit(field) != null),
  );
  const errors = useFieldErrors();
  if (!isOpen && fields.some((field) => errors.has(`${metric}.${field}`))) setOpen(true);
  return (
    <div className="rule">
      <div className="row">
        <div className="grow">
          <strong>{label}</strong> {hasOverrides && <Tag>Overridden</Tag>}
          <p className="muted small">{description}</p>
        </div>
        {fields.length > 1 && (
          <Button
            variant="ghost"
            icon={ChevronRight}
            aria-label={`Configure ${label}`}
            aria-expanded={isOpen}
            onClick={() => setOpen(!isOpen)}
          >
            <span className="desktop-only">Configure</span>
          </Button>
        )}
        <select
          name={`${metric}.enabled`}
          aria-label={label}
          defaultValue={getEdit("enabled") ?? formatSwitch(overrides.enabled)}
        >
          <option value="">Default ({inherited.enabled ? "on" : "off"})</option>
          <option value="on">On</option>
          <option value="off">Off</option>
        </select>
      </div>
      <div className="fields" hidden={!isOpen}>
        {fields.includes("sensitivity") && (
          <Field label="Sensitivity">
            <select name={`${metric}.sensitivity`} defaultValue={getEdit("sensitivity") ?? overrides.sensitivity ?? ""}>
              <option value="">Default ({inherited.sensitivity})</option>
              <option value="low">Low: fewer alerts</option>
              <option value="medium">Medium</option>
              <option value="high">High: more alerts</option>
            </select>
          </Field>
        )}
        {getNumberFields(rule).map((field) => (
          <Field key={field} label={NUMBER_FIELD_LABELS[field]}>
            <input
              name={`${metric}.${field}`}
              type="number"
              step="any"
              defaultValue={getEdit(field) ?? overrides[field] ?? ""}
              placeholder={String(inherited[field] ?? "None")}
            />
          </Field>
        ))}
        {fields.includes("backfills") && (
          <Field label="Backfills">
            <select
              name={`${metric}.backfills`}
              defaultValue={getEdit("backfills") ?? formatSwitch(overrides.backfills)}
            >
              <option value="">Default ({inherited.backfills ? "alert" : "ignore"})</option>
              <option value="on">Alert</option>
              <option value="off">Ignore</option>
            </select>
          </Field>
        )}
        {fields.includes("holidays") && (
          <HolidaySelect
            name={`${metric}.holidays`}
            defaultValue={getEdit("holidays") ?? overrides.holidays}
            hint="A learned cadence expects nothing on these days."
            leadingOptions={[
              ["", `Default (${inherited.holidays})`],
              ["none", "None"],
            ]}
          />
        )}
      </div>
    </div>
  );
}
