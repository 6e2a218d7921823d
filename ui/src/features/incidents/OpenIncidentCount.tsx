import { useQuery } from "@/api/client";
import { Badge } from "@/components";

export const useOpenIncidents = () =>
  useQuery("get", "/api/v1/incidents", { params: { query: { status: "open", limit: 20 } } });

export default function OpenIncidentCount() {
  const { data } = useOpenIncidents();
  if (!data?.items.length) return null;
  const hasCriticalIncident = data.items.some((incident) => incident.severity === "page");
  return (
    <Badge tone={hasCriticalIncident ? "danger" : "neutral"}>
      {data.items.length}
      {data.next && "+"}
    </Badge>
  );
}
