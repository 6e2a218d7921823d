import { Workflow } from "lucide-react";
import { api } from "@/api/client";
import { buildDagUrl, type Feature } from "@/components";
import Pipelines from "./Pipelines";

export default {
  routes: [{ path: "/pipelines", page: Pipelines }],
  nav: [
    {
      to: "/pipelines",
      label: "Pipelines",
      icon: Workflow,
      section: "watch",
      order: 30,
      relatedPaths: ["/dag", "/run", "/task"],
    },
  ],
  async search(query) {
    const { data } = await api.GET("/api/v1/dags", { params: { query: { q: query, limit: 8 } } });
    return (data?.items ?? []).map((dag) => ({
      to: buildDagUrl(dag),
      label: dag.dag_id,
      icon: Workflow,
      caption: dag.source,
    }));
  },
} satisfies Feature;
