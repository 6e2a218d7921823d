import { useState } from "react";
import { api, NO_REFETCH, type Schema, useQuery } from "@/api/client";
import { Field, FormDialog, type FormValues, SegmentedControl } from "@/components";
import { TeamField } from "../alerts/TeamField";
import type { Deadline } from "./format";
import { HolidaySelect } from "./HolidaySelect";

type Props = { deadline?: Deadline; onClose: () => void };

function readDeadlineConfig(values: FormValues): Schema["DeadlineConfig"] {
  const getOptionalText = (name: string) => values.getText(name) || null;
  const dataset = getOptionalText("dataset.name")
    ? { namespace: values.getText("dataset.namespace"), name: values.getText("dataset.name") }
    : null;
  return {
    name: values.getText("name"),
    at: getOptionalText("at"),
    days: getOptionalText("days") === "weekdays" ? "weekdays" : "daily",
    cron: getOptionalText("cron"),
    timezone: values.getText("timezone"),
    holidays: getOptionalText("holidays"),
    source: getOptionalText("source"),
    dag_id: getOptionalText("dag_id"),
    task_id: getOptionalText("task_id"),
    dataset,
    team: getOptionalText("team"),
  };
}

export function DeadlineDialog({ deadline: polledDeadline, onClose }: Props) {
  // The form and its version stay as they were when the dialog opened.
  const [deadline] = useState(polledDeadline);
  const [kind, setKind] = useState(deadline?.dataset ? "dataset" : "dag");
  const [days, setDays] = useState(deadline?.cron ? "cron" : (deadline?.days ?? "daily"));
  const timezone = deadline?.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  return (
    <FormDialog
      title={deadline ? "Edit deadline" : "Add deadline"}
      submitLabel={deadline ? "Save" : "Add"}
      isWide
      onClose={onClose}
      onSubmit={(values) => {
        const body = readDeadlineConfig(values);
        return deadline
          ? api.PUT("/api/v1/deadlines", { body: { ...body, version: deadline.version } })
          : api.POST("/api/v1/deadlines", { body });
      }}
    >
      <Field label="Name" hint="Use a name that the consumers of the data recognize.">
        <input name="name" defaultValue={deadline?.name} readOnly={Boolean(deadline)} required />
      </Field>
      <SegmentedControl
        label="Target"
        value={kind}
        options={[
          ["dag", "DAG or task"],
          ["dataset", "Dataset"],
        ]}
        onChange={setKind}
      />
      {kind === "dag" ? <DagFields deadline={deadline} /> : <DatasetFields dataset={deadline?.dataset} />}
      {kind === "dataset" && (
        <TeamField team={deadline?.team} hint="This team sees the deadline and gets its alerts." />
      )}
      <div className="fields">
        <Field label="Days">
          <select name="days" value={days} onChange={({ target }) => setDays(target.value)}>
            <option value="daily">Every day</option>
            <option value="weekdays">Monday to Friday</option>
            <option value="cron">Cron schedule</option>
          </select>
        </Field>
        {days === "cron" ? (
          <Field key="cron" label="Cron expression">
            <input name="cron" defaultValue={deadline?.cron ?? "0 8 1 * *"} required />
          </Field>
        ) : (
          <Field key="at" label="Due time">
            <input name="at" type="time" defaultValue={deadline?.at ?? "08:00"} required />
          </Field>
        )}
        <Field label="Time zone">
          <input name="timezone" list="zones" defaultValue={timezone} required />
        </Field>
        <HolidaySelect
          name="holidays"
          defaultValue={deadline?.holidays}
          hint="It is not due on these days."
          leadingOptions={[["", "None"]]}
        />
      </div>
      <DataList id="zones" values={Intl.supportedValuesOf("timeZone")} />
    </FormDialog>
  );
}

function DataList({ id, values = [] }: { id: string; values?: string[] }) {
  return (
    <datalist id={id}>
      {[...new Set(values)].map((value) => (
        <option key={value} value={value} />
      ))}
    </datalist>
  );
}

function DagFields({ deadline }: Pick<Props, "deadline">) {
  const sources = useQuery("get", "/api/v1/sources", {}, NO_REFETCH).data?.items.map(({ name }) => name) ?? [];
  const [selectedSource, setSelectedSource] = useState(deadline?.source);
  const [dag_id, setDagId] = useState(deadline?.dag_id ?? "");
  const source = selectedSource ?? sources[0] ?? "";
  const query = { source, q: dag_id, limit: 20 };
  const dags = useQuery("get", "/api/v1/dags", { params: { query } }, { ...NO_REFETCH, enabled: Boolean(source) });
  const dagIds = dags.data?.items.map((dag) => dag.dag_id);
  const enabled = Boolean(dagIds?.includes(dag_id));
  const tasks = useQuery("get", "/api/v1/tasks", { params: { query: { source, dag_id } } }, { ...NO_REFETCH, enabled });
  return (
    <div className="fields">
      <Field label="Source">
        <select name="source" value={source} onChange={({ target }) => setSelectedSource(target.value)} required>
          {sources.map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
      </Field>
      <Field label="DAG" hint={dag_id && dagIds?.length === 0 && "This source has no DAG with this ID yet."}>
        <input name="dag_id" list="dags" value={dag_id} onChange={({ target }) => setDagId(target.value)} required />
      </Field>
      <Field label="Task">
        <input name="task_id" list="tasks" defaultValue={deadline?.task_id ?? ""} placeholder="All tasks" />
      </Field>
      <DataList id="dags" values={dagIds} />
      <DataList id="tasks" values={tasks.data?.items.map((task) => task.task_id)} />
    </div>
  );
}

function DatasetFields({ dataset }: Partial<Pick<Deadline, "dataset">>) {
  const [name, setName] = useState(dataset?.name ?? "");
  // The namespace that was saved or typed, and the dataset name at that time.
  const [entered, setEntered] = useState(dataset);
  const query = { q: name, kind: "dataset" as const, limit: 20 };
  const datasets = useQuery("get", "/api/v1/lineage/search", { params: { query } }, NO_REFETCH).data?.items ?? [];
  const namespaces = datasets.filter((node) => node.name === name).map((node) => node.namespace ?? "");
  // After the name changes, a known dataset supplies its namespace, unless it also exists in the entered one.
  const keepsEntered =
    entered && (entered.name === name || !namespaces.length || namespaces.includes(entered.namespace));
  const namespace = keepsEntered ? entered.namespace : (namespaces[0] ?? "");
  return (
    <div className="fields">
      <Field label="Dataset">
        <input
          name="dataset.name"
          list="datasets"
          value={name}
          onChange={({ target }) => setName(target.value)}
          required
        />
      </Field>
      <Field label="Namespace">
        <input
          name="dataset.namespace"
          list="namespaces"
          value={namespace}
          onChange={({ target }) => setEntered({ name, namespace: target.value })}
          required
        />
      </Field>
      <DataList id="datasets" values={datasets.map((node) => node.name)} />
      <DataList id="namespaces" values={namespaces} />
    </div>
  );
}
