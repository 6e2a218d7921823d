import { SearchX } from "lucide-react";
import { useQuery } from "@/api/client";
import {
  Badge,
  buildCurrentUrl,
  Card,
  DescriptionList,
  EmptyState,
  formatCount,
  Link,
  Page,
  QueryBoundary,
  SearchFilter,
  SelectFilter,
  Time,
  toSentenceCase,
  useParams,
} from "@/components";
import { FailedTries } from "./FailedTries";
import { Trend } from "./Trend";

export default function CausePage() {
  const { cause_key = "", q, source, dag_id } = useParams();
  const query = useQuery("get", "/api/v1/errors/cause", { params: { query: { cause_key } } });
  return (
    <QueryBoundary query={query}>
      {({ cause, category, try_count, first_seen_at, last_seen_at, trend, dag_count, dags }) => (
        <Page title={cause} breadcrumbs={[["Errors", "/errors"]]} badges={<Badge>{toSentenceCase(category)}</Badge>}>
          <DescriptionList
            inline
            items={{
              "Failed tries": try_count.toLocaleString(),
              "First seen": <Time at={first_seen_at} absolute />,
              "Last seen": <Time at={last_seen_at} absolute />,
            }}
          />
          <div className="with-aside">
            <div className="stack">
              <Card title="Last 30 days" caption="Failed tries by day, in UTC">
                <Trend days={trend} isLarge />
                <div className="row muted small">
                  <span className="grow">{trend[0]?.day}</span>
                  {trend.at(-1)?.day}
                </div>
              </Card>
              <div className="row wrap">
                <SearchFilter label="Search these messages" />
                {source && <SelectFilter name="source" label="Source" options={[]} />}
                {dag_id && <SelectFilter name="dag_id" label="DAG" options={[]} />}
              </div>
              <Card flush>
                <FailedTries
                  filters={{ cause_key, q, source, dag_id }}
                  emptyState={<EmptyState icon={SearchX} title="No matching tries" />}
                />
              </Card>
            </div>
            <Card
              title={formatCount(dag_count, "DAG")}
              caption={dag_count > dags.length && `The ${dags.length} with the most tries`}
              flush
            >
              <div className="list">
                {dags.map(({ try_count, ...dag }) => (
                  <Link key={`${dag.source} ${dag.dag_id}`} href={buildCurrentUrl(dag)} className="list-item">
                    <span className="grow truncate">
                      {dag.dag_id} <span className="muted small">{dag.source}</span>
                    </span>
                    <span className="tabular-nums">{try_count.toLocaleString()}</span>
                  </Link>
                ))}
              </div>
            </Card>
          </div>
        </Page>
      )}
    </QueryBoundary>
  );
}
