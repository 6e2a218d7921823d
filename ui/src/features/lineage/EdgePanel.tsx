import { useQuery } from "@/api/client";
import { Badge, DescriptionList, QueryBoundary, Time } from "@/components";
import { Code } from "@/components/Code";
import { EDGE_VERBS, NodeLink, OriginTags } from "./nodes";

export function EdgePanel({ sourceId, targetId, asOf }: { sourceId: string; targetId: string; asOf?: string }) {
  const evidence = useQuery("get", "/api/v1/lineage/evidence", {
    params: { query: { before: sourceId, after: targetId, as_of: asOf } },
  });
  return (
    <>
      <h2>Evidence</h2>
      <QueryBoundary query={evidence}>
        {({ items }) =>
          items.map((edge) => (
            <section key={JSON.stringify(edge)} className="stack lineage-evidence">
              <div className="stack tight">
                <NodeLink node={edge.before} />
                <span className="muted">{EDGE_VERBS[edge.kind]}</span>
                <NodeLink node={edge.after} />
              </div>
              <div className="row wrap">
                <OriginTags origins={[edge.origin]} />
                {edge.is_fading && <Badge tone="warning">Stale: not seen in recent runs</Badge>}
              </div>
              <DescriptionList
                items={{
                  "First seen": <Time at={edge.first_seen_at} />,
                  "Last seen": <Time at={edge.last_seen_at} />,
                  Run: edge.run ?? undefined,
                  Location: edge.evidence ?? undefined,
                }}
              />
              {edge.sql && <Code text={edge.sql} language="sql" />}
            </section>
          ))
        }
      </QueryBoundary>
    </>
  );
}
