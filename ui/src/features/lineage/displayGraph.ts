import { ChevronDown, ChevronRight } from "lucide-react";
import type { Schema } from "@/api/client";
import { formatCount, toSentenceCase } from "@/components";
import type { GraphEdge, GraphNode } from "@/components/Graph";
import { getNodeLocation, NODE_KINDS } from "./nodes";

export type ExploredNode = Schema["ExploredNode"];
/** A lineage node, the group box of an expanded DAG, or a collapsed task group. */
export type DisplayNode = GraphNode & { node?: ExploredNode; expandedDagId?: string; group?: string };
export type DisplayEdge = GraphEdge & { edge: Schema["LineageEdge"] };

const STATE_PRIORITY = ["failed", "upstream_failed", "up_for_retry", "running", "queued", "success"];
const DASHED_EDGE_KINDS = ["sensor", "marker"];

const getDagKey = ({ source, dag_id }: ExploredNode) => JSON.stringify([source, dag_id]);

function formatNodeDetail(node: ExploredNode) {
  if (node.hidden_teams) return undefined;
  if (node.is_missing) return "Does not exist";
  const [alert] = node.alerts;
  if (alert) return toSentenceCase(alert.kind).replace("Dag", "DAG");
  if (node.kind === "dataset") return getNodeLocation(node);
  if (node.kind === "job") return node.integration ? `${toSentenceCase(node.integration)} job` : "Job";
  return node.kind === "task" ? undefined : node.is_paused ? "Paused DAG" : `DAG in ${node.source}`;
}

/** Keeps the suffix, because table and file names usually share their prefix. */
const truncateName = (name: string) => (name.length > 24 ? `…${name.slice(-23)}` : name);

function toDisplayNode(node: ExploredNode, parentId?: string): DisplayNode {
  const hasError =
    node.is_missing || node.state === "failed" || node.alerts.some(({ kind }) => kind.endsWith("failed"));
  return {
    id: node.id,
    node,
    parentId,
    label: node.task_id ?? (node.dag_id ? node.name : truncateName(node.name)),
    icon: NODE_KINDS[node.kind].icon,
    detail: formatNodeDetail(node),
    state: node.state ?? undefined,
    tone: hasError ? "danger" : node.alerts.length ? "warning" : undefined,
    width: 228,
  };
}

/** Nests each expanded DAG's tasks in a group box, and collapses the task groups not in `expandedGroups`. */
export function buildDisplayGraph({ start, nodes, edges }: Schema["Exploration"], expandedGroups: string[]) {
  const dependencyEdges = edges.filter((edge) => edge.kind !== "contains");
  const connectedIds = new Set(dependencyEdges.flatMap((edge) => [edge.from, edge.to]));
  const tasksByDag = Map.groupBy(
    nodes.filter((node) => node.kind === "task"),
    getDagKey,
  );
  const groupIdByTaskId = new Map<string, string>();
  const displayNodes: DisplayNode[] = [];
  for (const node of nodes.filter(({ kind }) => kind !== "task")) {
    const tasks = node.kind === "dag" && tasksByDag.get(getDagKey(node));
    if (!tasks) {
      displayNodes.push(toDisplayNode(node));
      continue;
    }
    const parentId = `frame ${node.id}`;
    displayNodes.push({ id: parentId, expandedDagId: node.id, label: node.name, icon: ChevronDown });
    if (connectedIds.has(node.id)) displayNodes.push(toDisplayNode(node, parentId));
    for (const [name, members] of Map.groupBy(tasks, (task) => task.group_id)) {
      const group = members.map((task) => task.id).sort()[0] ?? "";
      if (!name || expandedGroups.includes(group) || members.some((task) => task.id === start)) {
        displayNodes.push(...members.map((task) => toDisplayNode(task, parentId)));
        continue;
      }
      const state = STATE_PRIORITY.find((candidate) => members.some((task) => task.state === candidate));
      const id = `group ${group}`;
      displayNodes.push({
        id,
        group,
        parentId,
        state,
        label: name,
        icon: ChevronRight,
        detail: formatCount(members.length, "task"),
      });
      for (const task of members) groupIdByTaskId.set(task.id, id);
    }
  }
  const nodesById = new Map(nodes.map((node) => [node.id, node]));
  const displayEdges = edges.map((edge): DisplayEdge => {
    const [source, target] = [nodesById.get(edge.from), nodesById.get(edge.to)];
    const isSensorTargetPaused = edge.kind === "sensor" && source?.is_paused;
    return {
      edge,
      from: groupIdByTaskId.get(edge.from) ?? edge.from,
      to: groupIdByTaskId.get(edge.to) ?? edge.to,
      isDashed: DASHED_EDGE_KINDS.includes(edge.kind),
      isFaded: edge.is_fading,
      tone: source?.is_missing || target?.is_missing ? "danger" : isSensorTargetPaused ? "warning" : undefined,
    };
  });
  // A read and a write between the same two nodes are merged into one bidirectional edge.
  const writes = new Set(displayEdges.filter(({ edge }) => edge.kind === "write").map(({ from, to }) => from + to));
  const reads = new Set(displayEdges.filter(({ edge }) => edge.kind === "read").map(({ from, to }) => to + from));
  const mergedEdges = displayEdges
    .filter(({ edge, from, to }) => edge.kind !== "read" || !writes.has(to + from))
    .map((displayEdge) => ({ ...displayEdge, isBidirectional: reads.has(displayEdge.from + displayEdge.to) }));
  return { displayNodes, displayEdges: mergedEdges };
}
