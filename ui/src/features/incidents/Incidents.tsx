import { keepPreviousData } from "@tanstack/react-query";
import { CircleCheck, SearchX } from "lucide-react";
import { PAGINATION_OPTIONS, useInfiniteQuery, useQuery } from "@/api/client";
import {
  buildCurrentUrl,
  buildUrl,
  Card,
  EmptyState,
  getItems,
  LinkButton,
  Page,
  QueryBoundary,
  SearchFilter,
  SelectFilter,
  ShowMoreButton,
  Tabs,
  useParams,
  useSelectedTeam,
  useSession,
} from "@/components";
import { IncidentList } from "./IncidentList";

export default function Incidents() {
  const { source, dag_id, tag, owner, q, ...params } = useParams();
  const selectedTeam = useSelectedTeam();
  const teamNames = useSession().teams.map(({ name }) => name);
  // The team switcher takes precedence over this page's filter.
  const team = selectedTeam ? undefined : params.team;
  const filters = { source, dag_id, team, tag, owner, q };
  const status = params.status === "resolved" ? "resolved" : "open";
  const incidents = useInfiniteQuery(
    "get",
    "/api/v1/incidents",
    { params: { query: { status, ...filters } } },
    { ...PAGINATION_OPTIONS, placeholderData: keepPreviousData },
  );
  const { sources = [], tags = [], owners = [] } = useQuery("get", "/api/v1/dag-facets").data ?? {};
  const tabs = [
    { id: "open", label: "Open", to: buildCurrentUrl({ status: null }) },
    { id: "resolved", label: "Resolved", to: buildCurrentUrl({ status: "resolved" }) },
  ];
  const filterControls = (
    <div className="row wrap">
      <SearchFilter label="Search incidents" />
      {dag_id && <SelectFilter name="dag_id" label="DAG" options={[]} />}
      {(source || sources.length > 1) && <SelectFilter name="source" label="Source" options={sources} />}
      {!selectedTeam && (team || teamNames.length > 1) && (
        <SelectFilter name="team" label="Owning team" options={teamNames} />
      )}
      <SelectFilter name="tag" label="Tag" options={tags} />
      <SelectFilter name="owner" label="Owner" options={owners} />
    </div>
  );
  return (
    <Page title="Incidents" tabs={<Tabs tabs={tabs} currentId={status} />}>
      {filterControls}
      <Card flush>
        <QueryBoundary query={incidents}>
          {(data) =>
            getItems(data).length ? (
              <IncidentList incidents={getItems(data)} />
            ) : Object.values(filters).some(Boolean) ? (
              <EmptyState
                icon={SearchX}
                title={`No ${status} incident matches the filters`}
                action={<LinkButton to={buildUrl("/incidents", { status: params.status })}>Clear filters</LinkButton>}
              />
            ) : status === "open" ? (
              <NoOpenIncidents />
            ) : (
              <EmptyState title="No resolved incidents" />
            )
          }
        </QueryBoundary>
        <ShowMoreButton query={incidents} />
      </Card>
    </Page>
  );
}

export function NoOpenIncidents() {
  return (
    <EmptyState tone="success" icon={CircleCheck} title="No open incidents">
      Failures, missed runs and duration anomalies appear here, grouped by cause.
    </EmptyState>
  );
}
