import { keepPreviousData } from "@tanstack/react-query";
import { useDeferredValue, useState } from "react";
import { api, NO_REFETCH, type Schema, useQuery } from "@/api/client";
import {
  buildDagUrl,
  Card,
  type Column,
  EmptyState,
  EmptyValue,
  Field,
  FormDialog,
  type FormValues,
  formatCount,
  Notice,
  navigateTo,
  QueryBoundary,
  Table,
  Tag,
} from "@/components";
import { buildTeamUrl, type Team, updateTeam } from "./team";
import "./teams.css";

type Match = Schema["TeamMatch"];
type Dag = Schema["DagLabels"];

const FIELD_LABELS = { sources: "Source", dags: "DAG", tags: "Tag", owners: "Owner", airflow_teams: "Airflow team" };
const FIELD_NAMES = Object.keys(FIELD_LABELS) as (keyof typeof FIELD_LABELS)[];

const listUsedFields = (match: Match) => FIELD_NAMES.filter((name) => match[name]?.length);
const splitList = (text: string) => text.split(",").flatMap((item) => item.trim() || []);
const formatList = (values: string[]) => values.join(", ") || <EmptyValue />;

export const DAG_COLUMNS: Column<Dag>[] = [
  { title: "DAG", renderCell: ({ dag_id }) => dag_id },
  { title: "Source", renderCell: ({ source }) => source },
  { title: "Tags", renderCell: ({ tags }) => formatList(tags), hideOnMobile: true },
  { title: "Owners", renderCell: ({ owners }) => formatList(owners), hideOnMobile: true },
];

export function MatchTags({ match }: { match: Match }) {
  if (!listUsedFields(match).length) return "All DAGs";
  return (
    <span className="row wrap">
      {listUsedFields(match).map((name) => (
        <Tag key={name}>
          {FIELD_LABELS[name]}: {match[name]?.join(", ")}
        </Tag>
      ))}
    </span>
  );
}

/** Creates a team, or edits the match of `team`. */
export function MatchDialog({ team, onClose }: { team?: Team; onClose: () => void }) {
  const [match, setMatch] = useState<Match>(team?.match ?? {});
  const usedFields = listUsedFields(match);
  async function saveTeam({ getText }: FormValues) {
    if (team) return updateTeam(team, { match });
    await api.POST("/api/v1/teams", { body: { name: getText("name"), match } });
    navigateTo(buildTeamUrl(getText("name")));
  }
  return (
    <FormDialog
      title={team ? `DAGs of ${team.name}` : "Add team"}
      description="A DAG must match every field that you fill in. Separate multiple values with commas. The wildcard * matches any text."
      submitLabel={team ? "Save" : "Add team"}
      isWide
      onSubmit={saveTeam}
      onClose={onClose}
    >
      {!team && (
        <Field label="Name">
          <input name="name" required />
        </Field>
      )}
      <div className="fields">
        {FIELD_NAMES.map((name) => (
          <Field key={name} label={`${FIELD_LABELS[name]}s`}>
            <input
              name={name}
              placeholder="Any"
              defaultValue={team?.match[name]?.join(", ")}
              onChange={({ target }) => setMatch({ ...match, [name]: splitList(target.value) })}
            />
          </Field>
        ))}
      </div>
      <MatchPreview match={useDeferredValue(match)} teamName={team?.name} />
      {!usedFields.length && <Notice tone="warning">With every field empty, the team owns all DAGs.</Notice>}
      {usedFields.some((name) => name === "tags" || name === "owners") && (
        <p className="muted small">
          A DAG's author sets its tags and owners, so they are not a security boundary. Sources and Airflow teams are.
        </p>
      )}
    </FormDialog>
  );
}

function MatchPreview({ match, teamName }: { match: Match; teamName?: string }) {
  const options = { ...NO_REFETCH, placeholderData: keepPreviousData };
  const preview = useQuery("post", "/api/v1/teams/preview", { body: match }, options);
  const { total_count = 0, items = [] } = preview.data ?? {};
  const otherTeamsColumn: Column<Dag> = {
    title: "Other teams",
    renderCell: ({ teams }) => formatList(teams.filter((name) => name !== teamName)),
  };
  return (
    <Card
      title={preview.data ? `Matches ${formatCount(total_count, "DAG")}` : "Matches"}
      caption={items.length < total_count && `The first ${items.length} are shown.`}
      flush
    >
      <div className="match-preview">
        <QueryBoundary query={preview}>
          {() => (
            <Table
              rows={items}
              columns={[...DAG_COLUMNS.slice(0, 3), otherTeamsColumn]}
              getRowKey={(dag) => buildDagUrl(dag)}
              emptyState={<EmptyState title="No DAG matches" />}
            />
          )}
        </QueryBoundary>
      </div>
    </Card>
  );
}
