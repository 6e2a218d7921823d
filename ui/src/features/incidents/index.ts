import { TriangleAlert } from "lucide-react";
import type { Feature } from "@/components";
import DagIncidents from "./DagIncidents";
import DeployPage from "./DeployPage";
import IncidentPage from "./IncidentPage";
import Incidents from "./Incidents";
import OpenIncidentCount from "./OpenIncidentCount";

export default {
  routes: [
    { path: "/incidents", page: Incidents },
    { path: "/incident", page: IncidentPage },
    { path: "/deploy", page: DeployPage },
  ],
  nav: [
    {
      to: "/incidents",
      label: "Incidents",
      icon: TriangleAlert,
      section: "watch",
      order: 20,
      relatedPaths: ["/incident", "/deploy"],
      badge: OpenIncidentCount,
    },
  ],
  slots: { "dag.notices": DagIncidents },
} satisfies Feature;
