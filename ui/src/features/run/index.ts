import { lazy } from "react";
import type { Feature } from "@/components";
import RunPage from "./RunPage";
import TaskPage from "./TaskPage";
import TimelineTab from "./TimelineTab";

export default {
  routes: [
    { path: "/run", page: RunPage },
    { path: "/task", page: TaskPage },
  ],
  runTabs: [
    { id: "timeline", label: "Timeline", order: 10, component: TimelineTab },
    { id: "graph", label: "Graph", order: 20, component: lazy(() => import("./GraphTab")) },
  ],
} satisfies Feature;
