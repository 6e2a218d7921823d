import { CircleCheck, SearchX } from "lucide-react";
import { NO_REFETCH, useQuery } from "@/api/client";
import {
  buildCurrentUrl,
  buildUrl,
  Card,
  EmptyState,
  LinkButton,
  Page,
  SearchFilter,
  SelectFilter,
  Tabs,
  toSentenceCase,
  useParams,
} from "@/components";
import { Causes } from "./Causes";
import { FailedTries, type Filters } from "./FailedTries";
import { OtherMatches } from "./OtherMatches";

const CATEGORIES = [
  "connection",
  "authentication",
  "missing_object",
  "data",
  "resource",
  "timeout",
  "code",
  "unknown",
] satisfies Filters["category"][];

export default function Errors() {
  const { q, source, dag_id, task_id, category, view } = useParams();
  const filters = { q, source, dag_id, task_id, category: category as Filters["category"] };
  const sources = useQuery("get", "/api/v1/dag-facets").data?.sources ?? [];
  const dagIds = useQuery("get", "/api/v1/errors/dags", { params: { query: { source } } }, NO_REFETCH).data?.items;
  const isTriesView = view === "tries";
  const tabs = [
    { id: "causes", label: "Causes", to: buildCurrentUrl({ view: null, task_id: null }) },
    { id: "tries", label: "Failed tries", to: buildCurrentUrl({ view: "tries" }) },
  ];
  const emptyState = Object.values(filters).some(Boolean) ? (
    <EmptyState
      icon={SearchX}
      title="No matching errors"
      action={<LinkButton to={buildUrl("/errors", { view })}>Clear filters</LinkButton>}
    />
  ) : (
    <EmptyState tone="success" icon={CircleCheck} title="No errors">
      The cause of each failed try appears here, even if a retry succeeded.
    </EmptyState>
  );
  const List = isTriesView ? FailedTries : Causes;
  return (
    <Page title="Errors" tabs={<Tabs tabs={tabs} currentId={isTriesView ? "tries" : "causes"} />}>
      <div className="row wrap">
        <SearchFilter label="Search causes, tasks and notes" />
        <SelectFilter name="category" label="Category" options={CATEGORIES} formatOption={toSentenceCase} />
        {(source || sources.length > 1) && <SelectFilter name="source" label="Source" options={sources} />}
        <SelectFilter name="dag_id" label="DAG" options={dagIds ?? []} />
        {task_id && <SelectFilter name="task_id" label="Task" options={[]} />}
      </div>
      {q?.trim() && <OtherMatches q={q} />}
      <Card flush>
        <List filters={filters} emptyState={emptyState} />
      </Card>
    </Page>
  );
}
