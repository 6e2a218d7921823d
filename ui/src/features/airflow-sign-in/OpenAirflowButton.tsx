import { ExternalLink } from "lucide-react";
import { NO_REFETCH, useQuery } from "@/api/client";
import { AirflowButton, Menu, MenuItem, type Slots } from "@/components";

export default function OpenAirflowButton({ source }: Slots["pipelines.actions"]) {
  const sources = useQuery("get", "/api/v1/sources", {}, NO_REFETCH).data?.items ?? [];
  const links = sources
    .filter(({ name, web_url }) => web_url && (source ?? name) === name)
    // Airflow 2 lists its DAGs on its home page.
    .map(({ name, web_url, airflow_version }) => ({
      name,
      url: web_url + (airflow_version?.[0] === "3" ? "/dags" : "/"),
    }));
  if (links.length < 2) return <AirflowButton url={links[0]?.url} />;
  return (
    <Menu
      trigger={
        <button type="button" className="button">
          Open in Airflow <ExternalLink />
        </button>
      }
    >
      {links.map(({ name, url }) => (
        <MenuItem key={name} onClick={() => window.open(url, "_blank", "noreferrer")}>
          {name}
        </MenuItem>
      ))}
    </Menu>
  );
}
