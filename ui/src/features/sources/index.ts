import { Server } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  routes: [
    { path: "/sources", page: lazy(() => import("./Sources")), teamAccess: "view" },
    { path: "/source", page: lazy(() => import("./SourcePage")), teamAccess: "view" },
  ],
  nav: [{ to: "/sources", label: "Sources", icon: Server, section: "manage", order: 10, relatedPaths: ["/source"] }],
} satisfies Feature;
