import { UsersRound } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  routes: [
    { path: "/teams", page: lazy(() => import("./Teams")), access: "can_admin", teamAccess: "all" },
    { path: "/team", page: lazy(() => import("./TeamPage")), access: "can_admin", teamAccess: "all" },
  ],
  nav: [{ to: "/teams", label: "Teams", icon: UsersRound, section: "manage", order: 45, relatedPaths: ["/team"] }],
} satisfies Feature;
