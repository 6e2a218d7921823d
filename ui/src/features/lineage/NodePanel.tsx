import { useState } from "react";
import { useQuery } from "@/api/client";
import {
  Button,
  buildDagUrl,
  buildIncidentUrl,
  DescriptionList,
  Link,
  LinkButton,
  Notice,
  QueryBoundary,
  StateBadge,
  Time,
} from "@/components";
import { Code } from "@/components/Code";
import { DagPauseNotice } from "../pipelines/PauseDetails";
import { DatasetColumns } from "./DatasetColumns";
import type { ExploredNode } from "./displayGraph";
import { buildLineageUrl, buildNodeUrl, NODE_KINDS } from "./nodes";

export function NodePanel({
  node,
  isExpanded,
  onToggle,
}: {
  node: ExploredNode;
  isExpanded: boolean;
  onToggle: () => void;
}) {
  const { kind, source, dag_id } = node;
  if (node.hidden_teams)
    return (
      <>
        <h2>{node.name}</h2>
        <p className="muted">Your teams do not own it, so its name and details are hidden.</p>
      </>
    );
  return (
    <>
      <h2>{node.name}</h2>
      {node.is_missing && (
        <Notice tone="danger">This {kind === "dag" ? "DAG" : "task"} does not exist in Airflow.</Notice>
      )}
      {node.is_paused && source && dag_id && <DagPauseNotice {...{ source, dag_id }} />}
      <NodeAlerts alerts={node.alerts} />
      <DescriptionList
        items={{
          Kind: `${NODE_KINDS[kind].label}${node.is_paused ? ", paused" : ""}`,
          Namespace: node.namespace ?? undefined,
          Source: source ?? undefined,
          "Latest run": kind !== "dataset" && <StateBadge state={node.state} />,
          Owners: node.owners.join(", "),
        }}
      />
      <div className="row wrap">
        {kind === "dag" && !node.is_missing && (
          <Button onClick={onToggle}>{isExpanded ? "Hide tasks" : "Show tasks"}</Button>
        )}
        {source && dag_id && !node.is_missing && <LinkButton to={buildDagUrl({ source, dag_id })}>Open DAG</LinkButton>}
        {kind === "dataset" && <LinkButton to={buildNodeUrl(node)}>Open dataset</LinkButton>}
        <LinkButton to={buildLineageUrl(node)}>Explore from here</LinkButton>
        <LinkButton to={buildLineageUrl(node, { view: "impact" })}>Impact</LinkButton>
      </div>
      {kind === "dataset" && <DatasetDetails node={node.id} />}
      {kind === "job" && <JobDetails node={node.id} />}
    </>
  );
}

export function NodeAlerts({ alerts }: Pick<ExploredNode, "alerts">) {
  return alerts.map(({ kind, summary, incident_id }) => (
    <Notice key={kind + summary} tone={kind.endsWith("failed") ? "danger" : "warning"}>
      {summary}{" "}
      {incident_id && (
        <Link className="link" href={buildIncidentUrl(incident_id)}>
          Incident
        </Link>
      )}
    </Notice>
  ));
}

function DatasetDetails({ node }: { node: string }) {
  const dataset = useQuery("get", "/api/v1/lineage/dataset", { params: { query: { node } } });
  const [areColumnsVisible, setColumnsVisible] = useState(false);
  return (
    <QueryBoundary query={dataset}>
      {({ last_write, columns }) => (
        <>
          <DescriptionList items={{ "Last write": <Time at={last_write?.at} /> }} />
          {areColumnsVisible ? (
            <DatasetColumns node={node} columns={columns} />
          ) : (
            columns.length > 0 && <Button onClick={() => setColumnsVisible(true)}>Show columns</Button>
          )}
        </>
      )}
    </QueryBoundary>
  );
}

function JobDetails({ node }: { node: string }) {
  const job = useQuery("get", "/api/v1/lineage/job", { params: { query: { node } } });
  return (
    <QueryBoundary query={job}>
      {({ description, error, sql }) => (
        <>
          {description && <p>{description}</p>}
          {error && <Code text={error} />}
          {sql && <Code text={sql} language="sql" />}
        </>
      )}
    </QueryBoundary>
  );
}
