import { ChevronRight, KeyRound } from "lucide-react";
import { useState } from "react";
import { api, type Schema } from "@/api/client";
import { Button, basePath, Card, Time } from "@/components";
import { Code } from "@/components/Code";
import { INGESTION_METHOD_LABELS } from "./SyncBadge";

type IngestionMethod = keyof typeof INGESTION_METHOD_LABELS;

const METHOD_DESCRIPTIONS: Record<IngestionMethod, string> = {
  pull: "Dagwatch polls Airflow's REST API. No installation is required.",
  plugin: "Airflow pushes each event as it happens.",
  extract: "A command exports Airflow's data, from cron, CI or an isolated network.",
  openlineage: "Airflow's OpenLineage provider, Spark, dbt or Flink sends events.",
  odd: "An existing odd-airflow2-integration sends events.",
};

function buildSnippets(token: string): Record<Exclude<IngestionMethod, "pull">, string> {
  const serverUrl = location.origin + basePath;
  const transport = { type: "http", url: serverUrl, auth: { type: "api_key", apiKey: token } };
  return {
    plugin: `# On the scheduler and the workers, then restart them
pip install ./plugin  # in a checkout of Dagwatch
export DAGWATCH_URL=${serverUrl}
export DAGWATCH_TOKEN=${token}`,
    extract: `export DAGWATCH_TOKEN=${token}
dagwatch extract --url AIRFLOW_URL --username USER --password-stdin \\
  --server ${serverUrl}`,
    openlineage: `pip install apache-airflow-providers-openlineage
export AIRFLOW__OPENLINEAGE__TRANSPORT='${JSON.stringify(transport)}'`,
    odd: `airflow connections add odd --conn-type http \\
  --conn-host ${serverUrl}/odd/${token} \\
  --conn-password ${token}`,
  };
}

export function IngestionMethods({ source, onEdit }: { source: Schema["SourceView"]; onEdit: () => void }) {
  const [token, setToken] = useState<string>();
  const snippets = buildSnippets(token ?? "TOKEN");
  const createToken = async () =>
    setToken((await api.POST("/api/v1/sources/token", { params: { query: { name: source.name } } })).data?.token);
  return (
    <Card title="Ingestion methods" caption="Methods can be combined. Their data is deduplicated." flush>
      <div className="list">
        {(Object.keys(INGESTION_METHOD_LABELS) as IngestionMethod[]).map((method) => {
          const lastReceivedAt = source.ways.find((status) => status.way === method)?.last_heard_at;
          return (
            <details
              key={method}
              className="ingestion-method"
              open={method === "plugin" && !source.url && !source.ways.length}
            >
              <summary className="list-item">
                <ChevronRight />
                <span className="grow">
                  <strong>{INGESTION_METHOD_LABELS[method]}</strong>
                  <span className="muted small">{METHOD_DESCRIPTIONS[method]}</span>
                </span>
                {lastReceivedAt ? (
                  <span className="tabular-nums">
                    Received <Time at={lastReceivedAt} />
                  </span>
                ) : (
                  <span className="muted tabular-nums">No data received</span>
                )}
              </summary>
              {method === "pull" ? (
                <div className="row wrap">
                  <p className="muted grow">
                    {source.url
                      ? `Dagwatch polls ${source.url}.`
                      : "Set this source's URL, and credentials with read access to Airflow's REST API."}
                  </p>
                  <Button permission="can_admin" onClick={onEdit}>
                    Edit connection
                  </Button>
                </div>
              ) : (
                <div className="stack tight">
                  <Code text={snippets[method]} />
                  <div className="row wrap">
                    <p className="muted small grow">
                      {token
                        ? "Copy the token now. It cannot be shown again."
                        : "TOKEN is a push token, which can write only to this source."}
                    </p>
                    {!token && (
                      <Button icon={KeyRound} permission="can_admin" onClick={createToken}>
                        Create token
                      </Button>
                    )}
                  </div>
                </div>
              )}
            </details>
          );
        })}
      </div>
    </Card>
  );
}
