import { keepPreviousData } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { PAGINATION_OPTIONS, type Schema, useInfiniteQuery } from "@/api/client";
import { buildIncidentUrl, buildTaskUrl, type Column, EmptyValue, Link, PagedTable, Time } from "@/components";
import { buildCauseUrl } from "./search";
import "./errors.css";

type FailedTry = Schema["FailedTry"];
export type Filters = Partial<Pick<FailedTry, "source" | "dag_id" | "task_id" | "category" | "cause_key">> & {
  q?: string;
};

const TRY_COLUMN: Column<FailedTry> = {
  title: "Try",
  renderCell: ({ source, dag_id, task_id, map_index, try_number, run_id, cause }) => (
    <>
      <div className="truncate">
        <strong>
          {dag_id} / {task_id}
          {map_index >= 0 && ` [${map_index}]`}
        </strong>{" "}
        <span className="muted small">
          try {try_number} · {run_id} · {source}
        </span>
      </div>
      <div className="muted small error-message">{cause}</div>
    </>
  ),
};
const CAUSE_COLUMN: Column<FailedTry> = {
  title: "Cause",
  hideOnMobile: true,
  renderCell: ({ cause_key }) => (
    <Link href={buildCauseUrl(cause_key)} className="link">
      History
    </Link>
  ),
};
const OTHER_COLUMNS: Column<FailedTry>[] = [
  {
    title: "Incident",
    renderCell: ({ incident_ids }) =>
      incident_ids.length ? (
        <div className="row">
          {incident_ids.map((id) => (
            <Link key={id} href={buildIncidentUrl(id)} className="link" aria-label={`Incident ${id}`}>
              #{id}
            </Link>
          ))}
        </div>
      ) : (
        <EmptyValue />
      ),
  },
  { title: "Failed", renderCell: ({ failed_at }) => <Time at={failed_at} /> },
];

export function FailedTries({ filters, emptyState }: { filters: Filters; emptyState: ReactNode }) {
  const tries = useInfiniteQuery(
    "get",
    "/api/v1/errors",
    { params: { query: { ...filters, limit: 50 } } },
    { ...PAGINATION_OPTIONS, placeholderData: keepPreviousData },
  );
  return (
    <PagedTable
      query={tries}
      getRowKey={buildTaskUrl}
      getRowUrl={buildTaskUrl}
      emptyState={emptyState}
      columns={[TRY_COLUMN, ...(filters.cause_key ? [] : [CAUSE_COLUMN]), ...OTHER_COLUMNS]}
    />
  );
}
