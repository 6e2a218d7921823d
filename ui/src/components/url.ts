import { navigate, useSearch } from "wouter/use-browser-location";

export type Params = Record<string, string | number | null | undefined>;
export type DagRef = { source: string; dag_id: string };
export type RunRef = DagRef & { run_id: string };
export type TaskRef = RunRef & { task_id: string; map_index?: number | null; try_number?: number | null };

/** The path prefix that Dagwatch is served under, without a trailing slash. */
export const basePath = new URL(document.baseURI).pathname.replace(/\/$/, "");

/** Builds a URL relative to `basePath`. Null, undefined and empty `params` are omitted. */
export function buildUrl(path: string, params: Params = {}): string {
  const entries = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const search = new URLSearchParams(entries.map(([key, value]) => [key, String(value)])).toString();
  return search ? `${path}?${search}` : path;
}

export const buildDagUrl = ({ source, dag_id }: DagRef, extraParams?: Params) =>
  buildUrl("/dag", { source, dag_id, ...extraParams });
export const buildRunUrl = ({ source, dag_id, run_id }: RunRef, extraParams?: Params) =>
  buildUrl("/run", { source, dag_id, run_id, ...extraParams });
export const buildTaskUrl = ({ source, dag_id, run_id, task_id, map_index, try_number }: TaskRef) =>
  buildUrl("/task", { source, dag_id, run_id, task_id, map_index, try_number });
export const buildIncidentUrl = (id: number) => buildUrl("/incident", { id });
export const buildSourceUrl = (name: string) => buildUrl("/source", { name });

export const navigateTo = (url: string, options?: { replace?: boolean }) => navigate(basePath + url, options);

/** Returns the query parameters. wouter's default hook would decode an id that contains a percent sign twice. */
export function useParams(): Record<string, string | undefined> {
  return Object.fromEntries(new URLSearchParams(useSearch()));
}

/** Returns the current URL with `changes` applied to its query parameters. */
export function buildCurrentUrl(changes: Params): string {
  const currentParams = Object.fromEntries(new URLSearchParams(location.search));
  return buildUrl(location.pathname.slice(basePath.length), { ...currentParams, ...changes });
}

/** Updates the query parameters without adding a browser history entry. */
export const setParams = (changes: Params) => navigateTo(buildCurrentUrl(changes), { replace: true });
