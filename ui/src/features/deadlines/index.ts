import { CalendarClock, CalendarOff } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  routes: [
    { path: "/deadlines", page: lazy(() => import("./Deadlines")) },
    { path: "/holidays", page: lazy(() => import("./HolidayCalendars")), teamAccess: "view" },
  ],
  nav: [
    { to: "/deadlines", label: "Deadlines", icon: CalendarClock, section: "watch", order: 40 },
    { to: "/holidays", label: "Holidays", icon: CalendarOff, section: "manage", order: 45 },
  ],
  slots: {
    "overview.panels": lazy(() => import("./UrgentDeadlines")),
    "running.end": lazy(() => import("./ExpectedEnd")),
    "run.notices": lazy(() => import("./RunBreakdown")),
    "dag.panels": lazy(() => import("./Bottlenecks")),
  },
} satisfies Feature;
