import { keepPreviousData } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { PAGINATION_OPTIONS, type Schema, useInfiniteQuery } from "@/api/client";
import { Badge, type Column, PagedTable, Time, toSentenceCase } from "@/components";
import type { Filters } from "./FailedTries";
import { buildCauseUrl } from "./search";
import { Trend } from "./Trend";

type Cause = Schema["Cause"];

function formatDags({ dags, dag_count }: Cause) {
  const otherCount = dag_count - dags.length;
  return dags.map((dag) => dag.dag_id).join(", ") + (otherCount > 0 ? ` and ${otherCount.toLocaleString()} more` : "");
}

const COLUMNS: Column<Cause>[] = [
  {
    title: "Cause",
    renderCell: (cause) => (
      <>
        <strong className="error-message" title={cause.cause}>
          {cause.cause}
        </strong>
        <div className="muted small truncate">
          <span className="mobile-only">
            <Time at={cause.last_seen_at} /> ·{" "}
          </span>
          {formatDags(cause)}
        </div>
      </>
    ),
  },
  { title: "Category", hideOnMobile: true, renderCell: ({ category }) => <Badge>{toSentenceCase(category)}</Badge> },
  { title: "30 days", hideOnMobile: true, renderCell: ({ trend }) => <Trend days={trend} /> },
  { title: "Tries", isNumeric: true, renderCell: ({ try_count }) => try_count.toLocaleString() },
  { title: "First seen", hideOnMobile: true, renderCell: (cause) => <Time at={cause.first_seen_at} /> },
  { title: "Last seen", hideOnMobile: true, renderCell: (cause) => <Time at={cause.last_seen_at} /> },
];

export function Causes({ filters, emptyState }: { filters: Filters; emptyState: ReactNode }) {
  const { q, source, dag_id, category } = filters;
  const causes = useInfiniteQuery(
    "get",
    "/api/v1/errors/causes",
    { params: { query: { q, source, dag_id, category, limit: 25 } } },
    { ...PAGINATION_OPTIONS, placeholderData: keepPreviousData },
  );
  return (
    <PagedTable
      query={causes}
      getRowKey={(cause) => cause.cause_key}
      getRowUrl={(cause) => buildCauseUrl(cause.cause_key, { source, dag_id })}
      emptyState={emptyState}
      columns={COLUMNS}
    />
  );
}
