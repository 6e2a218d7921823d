import { useState } from "react";
import { useQuery } from "@/api/client";
import { basePath, Card, Notice, SegmentedControl, type Slots } from "@/components";
import { Code } from "@/components/Code";

type MajorVersion = "2" | "3";

function buildSnippet(majorVersion: MajorVersion) {
  const pluginSetup = `# On Airflow's ${majorVersion === "3" ? "API" : "web"} server, then restart it
pip install ./plugin  # in a checkout of Dagwatch
export DAGWATCH_URL=${location.origin + basePath}
export DAGWATCH_TOKEN=TOKEN`;
  return majorVersion === "3"
    ? `${pluginSetup}
export AIRFLOW__CORE__AUTH_MANAGER=\\
dagwatch_airflow.sign_in.airflow3.DagwatchAuthManager`
    : `${pluginSetup}
cat >> "\${AIRFLOW_HOME:-$HOME/airflow}/webserver_config.py" <<END

from dagwatch_airflow.sign_in.airflow2 import SECURITY_MANAGER_CLASS
END`;
}

export default function SignInSetup({ source: name }: Slots["source.panels"]) {
  const source = useQuery("get", "/api/v1/sources/one", { params: { query: { name } } }).data;
  const [selectedVersion, setSelectedVersion] = useState<MajorVersion>();
  if (!source) return null;
  const majorVersion = selectedVersion ?? (source.airflow_version?.startsWith("2.") ? "2" : "3");
  const airflowUrl = source.options.web_url ?? source.url;
  const versions: [MajorVersion, string][] = [
    ["2", "Airflow 2"],
    ["3", "Airflow 3"],
  ];
  return (
    <Card
      title="Sign in to Airflow with Dagwatch"
      caption="Optional"
      actions={
        <SegmentedControl label="Version" value={majorVersion} options={versions} onChange={setSelectedVersion} />
      }
    >
      <div className="stack tight">
        <p className="muted">
          Users open {airflowUrl ?? "Airflow"} with their Dagwatch session and permissions. Airflow's own user accounts
          can no longer sign in. Dagwatch's syncs and operations continue to work.
        </p>
        {!airflowUrl && (
          <Notice title="First set this source's web URL, under Settings">
            Sign-in redirects only to a URL that an administrator has configured.
          </Notice>
        )}
        <Code text={buildSnippet(majorVersion)} />
        <p className="muted small">
          TOKEN is the plugin's push token. While Dagwatch is unreachable, no user can sign in to Airflow. To restore
          access, remove the last setting and restart Airflow.
        </p>
      </div>
    </Card>
  );
}
