import { lazy } from "react";
import type { Feature } from "@/components";

export default {
  slots: {
    "pipelines.actions": lazy(() => import("./OpenAirflowButton")),
    "source.panels": lazy(() => import("./SignInSetup")),
  },
} satisfies Feature;
