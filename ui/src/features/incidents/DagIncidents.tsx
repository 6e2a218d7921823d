import { useQuery } from "@/api/client";
import { Card, type DagRef } from "@/components";
import { IncidentList } from "./IncidentList";

export default function DagIncidents({ source, dag_id }: DagRef) {
  const { data } = useQuery("get", "/api/v1/incidents", {
    params: { query: { status: "open", source, dag_id, limit: 3 } },
  });
  if (!data?.items.length) return null;
  return (
    <Card flush>
      <IncidentList incidents={data.items} />
    </Card>
  );
}
