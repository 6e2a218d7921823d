import { FileCode } from "lucide-react";
import { useQuery } from "@/api/client";
import { Card, type DagRef, EmptyState, QueryBoundary } from "@/components";
import { Code } from "@/components/Code";

export default function CodeTab(dag: DagRef) {
  const code = useQuery("get", "/api/v1/dag-code", { params: { query: dag } }, { refetchInterval: 30_000 });
  return (
    <QueryBoundary query={code}>
      {({ fileloc, text }) => (
        <Card title={fileloc && <code>{fileloc}</code>} flush>
          {text ? (
            <Code text={text} language="python" hasLineNumbers />
          ) : (
            <EmptyState icon={FileCode} title="No source code">
              This file has not been ingested, or the source's "Source code" option is disabled.
            </EmptyState>
          )}
        </Card>
      )}
    </QueryBoundary>
  );
}
