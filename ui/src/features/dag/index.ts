import { lazy } from "react";
import type { Feature } from "@/components";
import DagPage from "./DagPage";
import GridTab from "./GridTab";
import RunsTab from "./RunsTab";
import SettingsTab from "./SettingsTab";

export default {
  routes: [{ path: "/dag", page: DagPage }],
  dagTabs: [
    { id: "grid", label: "Grid", order: 10, component: GridTab },
    { id: "runs", label: "Runs", order: 15, component: RunsTab },
    { id: "graph", label: "Graph", order: 20, component: lazy(() => import("./GraphTab")) },
    { id: "code", label: "Code", order: 40, component: lazy(() => import("./CodeTab")) },
    { id: "settings", label: "Settings", order: 50, component: SettingsTab },
  ],
} satisfies Feature;
