import clsx from "clsx";
import type { Key, MouseEvent, ReactNode } from "react";
import { Link } from "wouter";
import { Button } from "./Button";
import { QueryBoundary, type QueryResult } from "./Feedback";
import { navigateTo } from "./url";
import "./table.css";

export type Column<T> = {
  title: string;
  renderCell: (row: T) => ReactNode;
  /** The column takes the remaining width and truncates its text. Default: the first column. */
  isFlexible?: boolean;
  isNumeric?: boolean;
  hideOnMobile?: boolean;
};

type TableProps<T> = {
  columns: Column<T>[];
  getRowKey: (row: T) => Key;
  /** Makes each row clickable, and its first cell a link to this URL. */
  getRowUrl?: (row: T) => string | undefined;
  emptyState?: ReactNode;
};

export function Table<T>({ rows, columns, getRowKey, getRowUrl, emptyState }: TableProps<T> & { rows: T[] }) {
  if (!rows.length) return emptyState;
  const hasFlexibleColumn = columns.some((column) => column.isFlexible);
  const columnClasses = columns.map((column, index) =>
    clsx(
      (hasFlexibleColumn ? column.isFlexible : index === 0) && "flexible",
      column.isNumeric && "numeric",
      column.hideOnMobile && "desktop-only",
    ),
  );
  function handleRowClick(event: MouseEvent, url: string) {
    // React also bubbles clicks from portals (a row's dialogs and menus), which are outside the row in the DOM.
    const target = event.target as Element;
    const isOnRow = event.currentTarget.contains(target) && !target.closest("a, button, input, select, label");
    if (isOnRow && !getSelection()?.toString()) navigateTo(url);
  }
  return (
    <div className="table">
      <table>
        <thead>
          <tr>
            {columns.map(({ title }, index) => (
              <th key={title} className={columnClasses[index]}>
                {title || <span className="visually-hidden">Actions</span>}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => {
            const url = getRowUrl?.(row);
            return (
              <tr
                key={getRowKey(row)}
                className={url && "clickable"}
                onClick={url ? (event) => handleRowClick(event, url) : undefined}
              >
                {columns.map(({ title, renderCell }, index) => (
                  <td key={title} className={columnClasses[index]}>
                    {url && index === 0 ? (
                      <Link href={url} className="row-link" data-row>
                        {renderCell(row)}
                      </Link>
                    ) : (
                      renderCell(row)
                    )}
                  </td>
                ))}
              </tr>
            );
          })}
        </tbody>
      </table>
    </div>
  );
}

export type PagedQuery<T> = QueryResult<{ pages: { items: T[] }[] }> & {
  hasNextPage: boolean;
  isFetchingNextPage: boolean;
  fetchNextPage: () => unknown;
};

export const getItems = <T,>(data?: { pages: { items: T[] }[] }) => data?.pages.flatMap((page) => page.items) ?? [];

export function ShowMoreButton({ query }: { query: PagedQuery<unknown> }) {
  if (!query.hasNextPage) return null;
  return (
    <Button
      className="show-more"
      variant="ghost"
      isBusy={query.isFetchingNextPage}
      onClick={() => void query.fetchNextPage()}
    >
      Show more
    </Button>
  );
}

/** A table for `useInfiniteQuery(..., PAGINATION_OPTIONS)`, with loading, error and empty states. */
export function PagedTable<T>({ query, ...tableProps }: TableProps<T> & { query: PagedQuery<T> }) {
  return (
    <QueryBoundary query={query}>
      {(data) => (
        <>
          <Table rows={getItems(data)} {...tableProps} />
          <ShowMoreButton query={query} />
        </>
      )}
    </QueryBoundary>
  );
}
