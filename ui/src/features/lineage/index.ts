import { Network, Table2 } from "lucide-react";
import { lazy } from "react";
import { api } from "@/api/client";
import type { Feature } from "@/components";
import { buildUrl } from "@/components/url";

export default {
  routes: [
    { path: "/lineage", page: lazy(() => import("./LineagePage")) },
    { path: "/lineage/aliases", page: lazy(() => import("./Aliases")), teamAccess: "none" },
    { path: "/dataset", page: lazy(() => import("./DatasetPage")) },
  ],
  nav: [
    {
      to: "/lineage",
      label: "Lineage",
      icon: Network,
      section: "watch",
      order: 50,
      relatedPaths: ["/dataset", "/lineage/aliases"],
    },
  ],
  dagTabs: [{ id: "lineage", label: "Lineage", order: 35, component: lazy(() => import("./DagLineage")) }],
  slots: { "dag.notices": lazy(() => import("./UnresolvedDependencies")) },
  async search(query) {
    const { data } = await api.GET("/api/v1/lineage/search", {
      params: { query: { q: query, kind: "dataset", limit: 5 } },
    });
    return (data?.items ?? []).map(({ namespace, name }) => ({
      to: buildUrl("/dataset", { namespace, name }),
      label: name,
      icon: Table2,
      caption: namespace ?? "",
    }));
  },
} satisfies Feature;
