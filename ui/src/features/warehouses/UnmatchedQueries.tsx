import { Check } from "lucide-react";
import { PAGINATION_OPTIONS, useInfiniteQuery } from "@/api/client";
import {
  buildDagUrl,
  Card,
  EmptyState,
  getItems,
  Link,
  PagedTable,
  QueryBoundary,
  ShowMoreButton,
  Time,
} from "@/components";
import { Code } from "@/components/Code";
import "./warehouses.css";

export function UnmatchedTags({ name }: { name: string }) {
  const tags = useInfiniteQuery(
    "get",
    "/api/v1/warehouses/unmatched",
    { params: { query: { name } } },
    PAGINATION_OPTIONS,
  );
  return (
    <Card title="Unmatched tags" caption="Queries with these tags create no lineage edges" flush>
      <PagedTable
        query={tags}
        getRowKey={({ tag }) => tag}
        emptyState={<EmptyState icon={Check} title="No unmatched tags" />}
        columns={[
          { title: "Tag", renderCell: ({ tag }) => <span className="mono">{tag}</span> },
          {
            title: "Candidate tasks",
            renderCell: ({ candidates }) =>
              candidates.length ? (
                candidates.map((task) => <div key={task}>{task}</div>)
              ) : (
                <span className="muted">No known task</span>
              ),
          },
          { title: "Last seen", renderCell: (tag) => <Time at={tag.last_seen_at} />, hideOnMobile: true },
        ]}
      />
    </Card>
  );
}

export function UnparsedQueries({ name }: { name: string }) {
  const queries = useInfiniteQuery(
    "get",
    "/api/v1/warehouses/unparsed",
    { params: { query: { name } } },
    PAGINATION_OPTIONS,
  );
  return (
    <Card title="Unparsed queries" caption="No lineage is extracted from these queries" flush>
      <QueryBoundary query={queries}>
        {(pages) =>
          getItems(pages).length ? (
            getItems(pages).map((query) => (
              <div key={[query.source, query.dag_id, query.task_id, query.digest].join()} className="query stack tight">
                <div className="row wrap">
                  <Link className="link" href={buildDagUrl(query)}>
                    {query.dag_id} / {query.task_id}
                  </Link>
                  <span className="muted grow">{query.error}</span>
                  <Time at={query.last_seen_at} />
                </div>
                <Code text={query.sql} language="sql" />
              </div>
            ))
          ) : (
            <EmptyState icon={Check} title="No unparsed queries" />
          )
        }
      </QueryBoundary>
      <ShowMoreButton query={queries} />
    </Card>
  );
}
