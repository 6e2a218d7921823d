import { lazy } from "react";
import type { Feature } from "@/components";

const RunActions = lazy(() => import("./RunActions"));

export default {
  routes: [
    { path: "/bulk", page: lazy(() => import("./BulkPage")), access: "can_run_pipelines" },
    { path: "/bulk-operation", page: lazy(() => import("./BulkOperationPage")) },
  ],
  slots: {
    "pipelines.actions": lazy(() => import("./BulkButton")),
    "dag.actions": lazy(() => import("./DagActions")),
    "dag.panels": lazy(() => import("./TimeoutRecommendations")),
    "run.actions": RunActions,
    "run.notices": lazy(() => import("./StopNotice")),
    "task.actions": RunActions,
    "incident.actions": lazy(async () => ({ default: (await import("./Rerun")).RerunButton })),
    "incident.panels": lazy(async () => ({ default: (await import("./Rerun")).RerunProgress })),
  },
} satisfies Feature;
