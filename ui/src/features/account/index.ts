import { KeyRound } from "lucide-react";
import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  routes: [
    { path: "/sign-in", page: lazy(() => import("./SignIn")), access: "nothing" },
    {
      path: "/welcome",
      page: lazy(async () => ({ default: (await import("./OneTimeLinks")).InvitationPage })),
      access: "nothing",
    },
    {
      path: "/enter",
      page: lazy(async () => ({ default: (await import("./OneTimeLinks")).LoginLinkPage })),
      access: "nothing",
    },
    { path: "/account", page: lazy(() => import("./Account")), access: "sign-in" },
    { path: "/tokens", page: lazy(() => import("./Tokens")), access: "can_admin" },
  ],
  nav: [{ to: "/tokens", label: "API tokens", icon: KeyRound, section: "manage", order: 60 }],
} satisfies Feature;
