import { ChevronDown, ChevronRight, Layers } from "lucide-react";
import { useState } from "react";
import { Button, Card, EmptyState, formatCount } from "@/components";
import { Graph, type GraphEdge, type GraphNode } from "@/components/Graph";

export type GraphTask = {
  task_id: string;
  group_id: string | null;
  is_mapped: boolean;
  downstream_task_ids: string[];
  detail: GraphNode["detail"];
  /** Undefined when the graph shows a DAG instead of a run. */
  state?: string | null;
};

type TaskGraphNode = GraphNode & { group?: string; task_id?: string };

// A collapsed group shows the first of these states that any of its tasks has.
const STATE_PRIORITY = [
  "failed",
  "upstream_failed",
  "up_for_retry",
  "running",
  "deferred",
  "queued",
  "scheduled",
  null,
  "success",
];
const AUTO_COLLAPSE_TASK_COUNT = 40;
// With more nodes and edges than this, a layout with group boxes takes seconds.
const MAX_GROUPED_LAYOUT_SIZE = 400;

/** Estimates the text width in pixels, clamped to a minimum and maximum. */
function computeNodeWidth(label: string, detail: GraphNode["detail"]): number {
  const characterCount = Math.max(label.length, typeof detail === "string" ? 0.85 * detail.length : 0);
  return Math.min(280, Math.max(164, Math.round(characterCount * 7.2) + 66));
}

const getTaskNodeId = (task_id: string) => `task ${task_id}`;
const getGroupNodeId = (group: string) => `group ${group}`;

function getGroupState(members: GraphTask[]) {
  const state = STATE_PRIORITY.find((candidate) => members.some((task) => task.state === candidate));
  return state === undefined ? members[0]?.state : state;
}

function buildTaskGraph(tasks: GraphTask[], collapsedGroups: string[], hasGroupBoxes: boolean) {
  const nodes: TaskGraphNode[] = [];
  const nodeIdByTaskId = new Map<string, string>();
  for (const [group, members] of Map.groupBy(tasks, (task) => task.group_id)) {
    if (group && collapsedGroups.includes(group)) {
      nodes.push({
        id: getGroupNodeId(group),
        group,
        label: group,
        icon: ChevronRight,
        detail: formatCount(members.length, "task"),
        state: getGroupState(members),
      });
      for (const { task_id } of members) nodeIdByTaskId.set(task_id, getGroupNodeId(group));
      continue;
    }
    const parentId = group && hasGroupBoxes ? getGroupNodeId(group) : undefined;
    if (group && parentId) nodes.push({ id: parentId, group, label: group, icon: ChevronDown });
    for (const { task_id, detail, state, is_mapped } of members) {
      const label = group && parentId && task_id.startsWith(`${group}.`) ? task_id.slice(group.length + 1) : task_id;
      nodes.push({
        id: getTaskNodeId(task_id),
        task_id,
        label,
        detail,
        width: computeNodeWidth(label, detail),
        state,
        icon: is_mapped ? Layers : undefined,
        parentId: parentId,
      });
      nodeIdByTaskId.set(task_id, getTaskNodeId(task_id));
    }
  }
  const edges = tasks.flatMap(({ task_id, downstream_task_ids }): GraphEdge[] =>
    downstream_task_ids.map((downstreamId) => ({
      from: nodeIdByTaskId.get(task_id) ?? "",
      to: nodeIdByTaskId.get(downstreamId) ?? "",
    })),
  );
  return { nodes, edges, nodeIdByTaskId };
}

type Props = { tasks: GraphTask[]; selectedTaskId?: string; onTaskClick: (task_id: string) => void };

export function TaskGraph({ tasks, selectedTaskId, onTaskClick }: Props) {
  const groups = [...new Set(tasks.flatMap((task) => task.group_id ?? []))];
  const focusTask =
    tasks.find((task) => task.task_id === selectedTaskId) ?? tasks.find((task) => task.state === "failed");
  const [collapsedGroups, setCollapsedGroups] = useState(() =>
    tasks.length > AUTO_COLLAPSE_TASK_COUNT ? groups.filter((group) => group !== focusTask?.group_id) : [],
  );
  const [lastToggledId, setLastToggledId] = useState<string>();
  if (!tasks.length)
    return (
      <Card>
        <EmptyState title="No tasks have been ingested yet" />
      </Card>
    );

  const groupedGraph = buildTaskGraph(tasks, collapsedGroups, true);
  const { nodes, edges, nodeIdByTaskId } =
    groupedGraph.nodes.length + groupedGraph.edges.length > MAX_GROUPED_LAYOUT_SIZE
      ? buildTaskGraph(tasks, collapsedGroups, false)
      : groupedGraph;
  function handleNodeClick({ id, group, task_id }: TaskGraphNode) {
    if (task_id) return onTaskClick(task_id);
    if (group)
      setCollapsedGroups(
        collapsedGroups.includes(group)
          ? collapsedGroups.filter((other) => other !== group)
          : [...collapsedGroups, group],
      );
    setLastToggledId(id);
  }
  return (
    <Card flush fullHeight>
      <Graph
        nodes={nodes}
        edges={edges}
        selectedId={nodeIdByTaskId.get(selectedTaskId ?? "")}
        focusId={lastToggledId ?? nodeIdByTaskId.get(focusTask?.task_id ?? "")}
        onNodeClick={handleNodeClick}
      >
        {collapsedGroups.length < groups.length && (
          <Button onClick={() => setCollapsedGroups(groups)}>Collapse groups</Button>
        )}
        {collapsedGroups.length > 0 && <Button onClick={() => setCollapsedGroups([])}>Expand groups</Button>}
      </Graph>
    </Card>
  );
}
