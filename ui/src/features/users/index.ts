import { ScrollText, Users } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  routes: [
    { path: "/people", page: lazy(() => import("./UsersPage")), access: "can_admin" },
    { path: "/audit", page: lazy(() => import("./AuditLog")), access: "can_admin" },
  ],
  nav: [
    { to: "/people", label: "Users", icon: Users, section: "manage", order: 50 },
    { to: "/audit", label: "Audit log", icon: ScrollText, section: "manage", order: 70 },
  ],
} satisfies Feature;
