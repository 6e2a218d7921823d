import { SlidersHorizontal } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  routes: [{ path: "/alert-rules", page: lazy(() => import("./AlertRules")), teamAccess: "none" }],
  nav: [{ to: "/alert-rules", label: "Alert rules", icon: SlidersHorizontal, section: "manage", order: 25 }],
  dagTabs: [{ id: "metrics", label: "Metrics", order: 30, component: lazy(() => import("./MetricsTab")) }],
  slots: { "dag.settings": lazy(() => import("./DagRules")) },
} satisfies Feature;
