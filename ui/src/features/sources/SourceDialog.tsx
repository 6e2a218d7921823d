import { Plug } from "lucide-react";
import { useState } from "react";
import { api, type Schema } from "@/api/client";
import {
  buildSourceUrl,
  Field,
  FormAction,
  FormDialog,
  type FormValues,
  Notice,
  navigateTo,
  SegmentedControl,
  Switch,
} from "@/components";

type Source = Schema["SourceView"];

function readSourceConfig({
  getText,
  getRawText,
  getNumber,
  getList,
  isChecked,
}: FormValues): Omit<Schema["CreateSourceRequest"], "name"> {
  return {
    url: getText("url") || null,
    username: getText("username") || null,
    password: getRawText("password") || null,
    token: getText("token") || null,
    options: {
      poll_s: getNumber("poll_s") ?? undefined,
      runs: getNumber("runs") ?? undefined,
      include: getList("include"),
      exclude: getList("exclude"),
      source_code: isChecked("source_code"),
      full_logs: isChecked("full_logs"),
      ca_certificate: getText("ca_certificate") || null,
      web_url: getText("web_url") || null,
      attach_to: getList("attach_to"),
    },
  };
}

/** Edits `source`, or adds a source if it is undefined. */
export function SourceDialog({ source, onClose }: { source?: Source; onClose: () => void }) {
  const [mode, setMode] = useState(source && !source.url ? "push" : "pull");
  // The fields keep the values that they were opened with, although `source` is polled.
  const [version] = useState(source?.version);
  const [testResult, setTestResult] = useState<Schema["ProbeResult"]>();

  async function testConnection(values: FormValues) {
    setTestResult(undefined);
    const body = { name: source?.name, ...readSourceConfig(values) };
    setTestResult((await api.POST("/api/v1/sources/test", { body })).data);
  }
  async function saveSource(values: FormValues) {
    if (source)
      return api.PATCH("/api/v1/sources", {
        params: { query: { name: source.name } },
        body: { ...readSourceConfig(values), version },
      });
    const { data } = await api.POST("/api/v1/sources", {
      body: { name: values.getText("name"), ...readSourceConfig(values) },
    });
    if (data) navigateTo(buildSourceUrl(data.name));
  }
  return (
    <FormDialog
      title={source ? `Edit ${source.name}` : "Add source"}
      description={source ? undefined : "A source is one Airflow instance, version 2.5.1 to 3.x."}
      submitLabel={source ? "Save" : "Add source"}
      actions={
        mode === "pull" && (
          <FormAction icon={Plug} className="align-start" onClick={testConnection}>
            Test connection
          </FormAction>
        )
      }
      onChange={() => setTestResult(undefined)}
      onSubmit={saveSource}
      onClose={onClose}
    >
      {!source && (
        <Field label="Name">
          <input name="name" placeholder="production" required />
        </Field>
      )}
      <SegmentedControl
        label="Ingestion method"
        value={mode}
        onChange={setMode}
        options={[
          ["pull", "Pull from Airflow"],
          ["push", "Push to Dagwatch"],
        ]}
      />
      {mode === "pull" ? (
        <ConnectionFields source={source} />
      ) : (
        <p className="muted">
          Use push if Dagwatch cannot reach Airflow, or must not store its credentials. The source's page has the setup
          instructions.
        </p>
      )}
      <OptionFields options={source?.options} isPulled={mode === "pull"} />
      {testResult && <Notice tone={testResult.ok ? "success" : "danger"}>{testResult.message}</Notice>}
    </FormDialog>
  );
}

function ConnectionFields({ source }: { source?: Source }) {
  const [authMethod, setAuthMethod] = useState(source?.sign_in ?? "password");
  const placeholder = source?.sign_in === authMethod ? "Unchanged" : undefined;
  return (
    <>
      <Field label="Airflow URL">
        <input
          name="url"
          type="url"
          placeholder="https://airflow.example.com"
          defaultValue={source?.url ?? ""}
          required
        />
      </Field>
      <Field label="Authentication" hint="Credentials are stored encrypted. A password or token is never shown again.">
        <select value={authMethod} onChange={(event) => setAuthMethod(event.target.value as typeof authMethod)}>
          <option value="password">Username and password</option>
          <option value="token">Bearer token</option>
        </select>
      </Field>
      {authMethod === "password" ? (
        <div className="fields">
          <Field label="Username">
            <input name="username" autoComplete="off" autoCapitalize="none" defaultValue={source?.username ?? ""} />
          </Field>
          <Field label="Password">
            <input name="password" type="password" autoComplete="new-password" placeholder={placeholder} />
          </Field>
        </div>
      ) : (
        <Field label="Token">
          <input name="token" type="password" autoComplete="new-password" placeholder={placeholder} />
        </Field>
      )}
    </>
  );
}

function OptionFields({ options = {}, isPulled }: { options?: Source["options"]; isPulled: boolean }) {
  return (
    <details className="source-options">
      <summary>Options</summary>
      <div className="stack">
        <div className="fields">
          {isPulled && (
            <Field label="Poll interval (s)">
              <input name="poll_s" type="number" placeholder="30" defaultValue={options.poll_s} />
            </Field>
          )}
          <Field label="Past runs per DAG">
            <input name="runs" type="number" placeholder="100" defaultValue={options.runs} />
          </Field>
        </div>
        <div className="fields">
          <Field label="Include DAGs" hint="Comma-separated glob patterns.">
            <input name="include" placeholder="All" defaultValue={options.include?.join(", ")} />
          </Field>
          <Field label="Exclude DAGs">
            <input name="exclude" placeholder="test_*, sandbox_*" defaultValue={options.exclude?.join(", ")} />
          </Field>
        </div>
        <Switch
          name="source_code"
          label="Source code"
          hint="Stores DAG files, to show code changes since the last successful run."
          defaultChecked={options.source_code ?? true}
        />
        <Switch
          name="full_logs"
          label="Full logs of failed tasks"
          hint="If disabled, only the error and the log tail are stored."
          defaultChecked={options.full_logs}
        />
        <Field
          label="Attach jobs to"
          hint="Comma-separated names of the other sources whose tasks start this source's jobs, such as Spark or dbt."
        >
          <input name="attach_to" placeholder="None" defaultValue={options.attach_to?.join(", ")} />
        </Field>
        <Field label="Web URL" hint="The URL of Airflow's web UI, used in links. Set it if Dagwatch cannot detect it.">
          <input name="web_url" type="url" defaultValue={options.web_url ?? ""} />
        </Field>
        {isPulled && (
          <Field label="CA certificate">
            <textarea
              name="ca_certificate"
              className="mono"
              placeholder="-----BEGIN CERTIFICATE-----"
              defaultValue={options.ca_certificate ?? ""}
            />
          </Field>
        )}
      </div>
    </details>
  );
}
