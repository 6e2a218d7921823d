import { Bug } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";
import { searchErrors } from "./search";

export default {
  routes: [
    { path: "/errors", page: lazy(() => import("./Errors")) },
    { path: "/error", page: lazy(() => import("./CausePage")) },
  ],
  nav: [{ to: "/errors", label: "Errors", icon: Bug, section: "watch", order: 25, relatedPaths: ["/error"] }],
  search: searchErrors,
} satisfies Feature;
