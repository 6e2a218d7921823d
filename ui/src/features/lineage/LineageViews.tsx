import { SegmentedControl, setParams, useParams } from "@/components";
import { EdgeChanges } from "./EdgeChanges";
import { Explorer } from "./Explorer";
import { Impact } from "./Impact";
import type { NodeSelector } from "./nodes";

/** Shows a node's lineage graph, downstream impact or edge changes, as selected by the `view` query parameter. */
export function LineageViews({ start }: { start: NodeSelector }) {
  const { view = "graph" } = useParams();
  const viewSelector = (
    <SegmentedControl
      label="View"
      value={view}
      options={[
        ["graph", "Graph"],
        ["impact", "Impact"],
        ["changes", "Changes"],
      ]}
      onChange={(view) => setParams({ view })}
    />
  );
  if (view !== "impact" && view !== "changes") return <Explorer start={start} viewSelector={viewSelector} />;
  return (
    <>
      {viewSelector}
      {view === "impact" ? <Impact start={start} /> : <EdgeChanges start={start} />}
    </>
  );
}
