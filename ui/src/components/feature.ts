import type { LucideIcon } from "lucide-react";
import type { ComponentType } from "react";
import type { Permission } from "./session";
import type { DagRef, RunRef } from "./url";

type EmptyProps = Record<never, never>;
type DagProps = DagRef & { is_paused: boolean; is_active: boolean };
type RunProps = RunRef & { state: string | null; run_type: string | null };
type TryProps = RunProps & { task_id: string; map_index: number; try_number: number };

/** The extension points where a feature can add components to another feature's page, with the props of each. */
export type Slots = {
  "overview.panels": EmptyProps;
  "pipelines.actions": { source?: string };
  "dag.actions": DagProps;
  "dag.notices": DagProps;
  "dag.panels": DagRef;
  "dag.settings": DagRef;
  "run.actions": RunProps;
  "run.notices": RunProps;
  "run.panels": RunProps;
  /** Rendered next to a running run in a list. */
  "running.end": { run: RunRef; isSingleDag?: boolean };
  /** Without `map_index`, the actions apply to every instance of a mapped task. */
  "task.actions": RunProps & { task_id: string; map_index?: number };
  "task.panels": TryProps;
  "source.panels": { source: string };
  "incident.actions": { id: number; status: string };
  "incident.panels": { id: number; status: string };
};

export type FeatureTab<Props> = { id: string; label: string; order: number; component: ComponentType<Props> };

export type NavEntry = {
  to: string;
  label: string;
  icon: LucideIcon;
  section: "watch" | "manage";
  order: number;
  /** Other paths on which this entry is highlighted. */
  relatedPaths?: string[];
  badge?: ComponentType;
};

/** The default export of `features/<name>/index.ts`. All but the most used pages are loaded with `lazy`. */
export type Feature = {
  routes?: {
    path: string;
    page: ComponentType;
    /** Default: can_view_pipelines. A page's sidebar entry is shown only to users who can open it. */
    access?: Permission | "sign-in" | "nothing";
    /** What a permission for a team allows on this page. Default: "none" if `access` is can_admin, otherwise "all". */
    teamAccess?: "all" | "view" | "none";
  }[];
  nav?: NavEntry[];
  dagTabs?: FeatureTab<DagRef>[];
  runTabs?: FeatureTab<RunProps>[];
  /** Returns the command palette's results for `query`. */
  search?: (query: string) => Promise<{ to: string; label: string; icon: LucideIcon; caption: string }[]>;
  slots?: { [Name in keyof Slots]?: ComponentType<Slots[Name]> };
};
