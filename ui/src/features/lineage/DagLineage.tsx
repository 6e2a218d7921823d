import type { DagRef } from "@/components";
import { LineageViews } from "./LineageViews";

export default function DagLineage({ source, dag_id }: DagRef) {
  return <LineageViews start={{ source, dag_id }} />;
}
