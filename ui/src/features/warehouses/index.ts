import { Database } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  routes: [
    { path: "/warehouses", page: lazy(() => import("./Warehouses")), access: "can_admin" },
    { path: "/warehouse", page: lazy(() => import("./WarehousePage")), access: "can_admin" },
  ],
  nav: [
    {
      to: "/warehouses",
      label: "Warehouses",
      icon: Database,
      section: "manage",
      order: 20,
      relatedPaths: ["/warehouse"],
    },
  ],
  slots: { "task.panels": lazy(() => import("./TaskQueries")) },
} satisfies Feature;
