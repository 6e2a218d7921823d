import { Bell, BellOff } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  routes: [
    { path: "/notifications", page: lazy(() => import("./Notifications")), access: "can_admin", teamAccess: "all" },
    { path: "/silences", page: lazy(() => import("./Silences")) },
  ],
  nav: [
    { to: "/notifications", label: "Notifications", icon: Bell, section: "manage", order: 30 },
    { to: "/silences", label: "Silences", icon: BellOff, section: "manage", order: 40 },
  ],
  slots: { "overview.panels": lazy(() => import("./FailingChannels")) },
} satisfies Feature;
