import { CircleCheck, Plus, UsersRound } from "lucide-react";
import { useState } from "react";
import { PAGINATION_OPTIONS, useInfiniteQuery } from "@/api/client";
import {
  Button,
  buildDagUrl,
  Card,
  type Column,
  EmptyState,
  EmptyValue,
  formatCount,
  Page,
  PagedTable,
  QueryBoundary,
  Table,
  useIsGlobalAdmin,
} from "@/components";
import { formatEscalation } from "./Escalation";
import { DAG_COLUMNS, MatchDialog, MatchTags } from "./Match";
import { buildTeamUrl, type Team, useTeams } from "./team";

const COLUMNS: Column<Team>[] = [
  { title: "Name", renderCell: ({ name }) => <strong>{name}</strong> },
  { title: "Matches", renderCell: ({ match }) => <MatchTags match={match} />, hideOnMobile: true },
  { title: "Notifies", renderCell: (team) => formatEscalation(team) || <EmptyValue />, isFlexible: true },
  { title: "DAGs", renderCell: ({ dag_count }) => dag_count.toLocaleString(), isNumeric: true },
  { title: "Members", renderCell: ({ members = [] }) => members.length, isNumeric: true, hideOnMobile: true },
];

export default function Teams() {
  const teams = useTeams();
  const isGlobalAdmin = useIsGlobalAdmin();
  const [isAdding, setAdding] = useState(false);
  const emptyState = (
    <EmptyState icon={UsersRound} title="No teams">
      Without teams, each permission covers all pipelines, and only routes select the channels of an alert.
    </EmptyState>
  );
  return (
    <Page
      title="Teams"
      description="A team owns the DAGs that it matches. Its members have their permission for those DAGs, and its channels receive their alerts."
      actions={
        isGlobalAdmin && (
          <Button variant="primary" icon={Plus} onClick={() => setAdding(true)}>
            Add team
          </Button>
        )
      }
    >
      <Card flush>
        <QueryBoundary query={teams}>
          {({ items }) => (
            <Table
              rows={items}
              columns={COLUMNS}
              getRowKey={({ name }) => name}
              getRowUrl={({ name }) => buildTeamUrl(name)}
              emptyState={emptyState}
            />
          )}
        </QueryBoundary>
      </Card>
      {isGlobalAdmin && Boolean(teams.data?.items.length) && <UnownedDags />}
      {isAdding && <MatchDialog onClose={() => setAdding(false)} />}
    </Page>
  );
}

function UnownedDags() {
  const dags = useInfiniteQuery("get", "/api/v1/teams/unowned-dags", {}, PAGINATION_OPTIONS);
  const dagCount = dags.data?.pages[0]?.total_count;
  return (
    <Card
      title="DAGs that no team owns"
      caption={
        Boolean(dagCount) && `${formatCount(dagCount ?? 0, "DAG")}, visible only with a permission for all pipelines`
      }
      flush
    >
      <PagedTable
        query={dags}
        columns={DAG_COLUMNS}
        getRowKey={(dag) => buildDagUrl(dag)}
        getRowUrl={(dag) => buildDagUrl(dag)}
        emptyState={<EmptyState tone="success" icon={CircleCheck} title="Every DAG has a team" />}
      />
    </Card>
  );
}
