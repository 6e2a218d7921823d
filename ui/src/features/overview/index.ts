import { LayoutDashboard } from "lucide-react";
import type { Feature } from "@/components";
import Overview from "./Overview";

export default {
  routes: [{ path: "/", page: Overview }],
  nav: [{ to: "/", label: "Overview", icon: LayoutDashboard, section: "watch", order: 10 }],
} satisfies Feature;
