import { type Schema, useQuery } from "@/api/client";
import {
  buildSourceUrl,
  Card,
  DescriptionList,
  EmptyState,
  Link,
  Page,
  QueryBoundary,
  Time,
  useParams,
} from "@/components";
import { ChangeList } from "./ChangeList";
import { IncidentList } from "./IncidentList";

export default function DeployPage() {
  const deploy = useQuery("get", "/api/v1/deploys/{deploy_id}", {
    params: { path: { deploy_id: useParams().id ?? "none" } },
  });
  return <QueryBoundary query={deploy}>{(data) => <DeployView deploy={data} />}</QueryBoundary>;
}

function DeployView({
  deploy: { source, at, summary, changes, incidents, is_truncated },
}: {
  deploy: Schema["Deploy"];
}) {
  const details = {
    Time: <Time at={at} absolute />,
    Source: (
      <Link className="link" href={buildSourceUrl(source)}>
        {source}
      </Link>
    ),
  };
  return (
    <Page
      title={`Deploy: ${summary}`}
      breadcrumbs={[["Incidents", "/incidents"]]}
      description={<DescriptionList items={details} inline />}
    >
      <Card title="Incidents that followed" caption={`${incidents.length}${is_truncated ? " or more" : ""}`} flush>
        {incidents.length ? (
          <IncidentList incidents={incidents} />
        ) : (
          <EmptyState title="No incident followed this deploy" />
        )}
      </Card>
      <Card title="What changed" caption={changes.length}>
        <ChangeList changes={changes} />
      </Card>
    </Page>
  );
}
