import type { Box, LayoutInput, LayoutResult } from "./layout.worker";

const COLUMN_GAP = 96;
const ROW_GAP = 18;
const ORDERING_PASS_COUNT = 4;

type LayoutNode = Box & { column: number; predecessors: LayoutNode[]; successors: LayoutNode[] };

/** A compact layered layout for large graphs. It does not route long edges, which would spread the nodes out. */
export function computeColumnLayout({ nodes, edges }: LayoutInput): LayoutResult {
  const nodesById = new Map<string, LayoutNode>(
    nodes.map(({ id, width, height }) => [
      id,
      { x: 0, y: 0, width, height, column: 0, predecessors: [], successors: [] },
    ]),
  );
  for (const { from, to } of edges) {
    const [source, target] = [nodesById.get(from), nodesById.get(to)];
    if (!source || !target) continue;
    source.successors.push(target);
    target.predecessors.push(source);
  }
  const allNodes = [...nodesById.values()];
  assignColumns(allNodes);
  const columns = [...Map.groupBy(allNodes, (node) => node.column)]
    .sort(([a], [b]) => a - b)
    .map(([, column]) => column);
  columns.forEach(stackVertically);
  for (let pass = 0; pass < ORDERING_PASS_COUNT; pass++) {
    for (const column of columns) {
      const barycenters = new Map(
        column.map((node) => [
          node,
          computeMeanY(pass ? [...node.predecessors, ...node.successors] : node.predecessors),
        ]),
      );
      stackVertically(column.sort((a, b) => (barycenters.get(a) ?? 0) - (barycenters.get(b) ?? 0)));
    }
  }
  const minY = Math.min(...allNodes.map((node) => node.y));
  const columnWidth = Math.max(...allNodes.map((node) => node.width)) + COLUMN_GAP;
  const boxes = allNodes.map(({ column, y, width, height }) => ({
    x: column * columnWidth,
    y: y - minY,
    width,
    height,
  }));
  return { boxes, bends: edges.map(() => []) };
}

/** Assigns each node a column after all of its predecessors. A cycle is broken at the first unprocessed node. */
function assignColumns(nodes: LayoutNode[]) {
  const inDegrees = new Map(nodes.map((node) => [node, node.predecessors.length]));
  const readyNodes = nodes.filter((node) => !node.predecessors.length);
  while (inDegrees.size) {
    const node = readyNodes.pop() ?? (inDegrees.keys().next().value as LayoutNode);
    inDegrees.delete(node);
    for (const successor of node.successors) {
      const inDegree = inDegrees.get(successor);
      if (inDegree === undefined) continue;
      successor.column = Math.max(successor.column, node.column + 1);
      inDegrees.set(successor, inDegree - 1);
      if (inDegree === 1) readyNodes.push(successor);
    }
  }
  for (const node of nodes)
    if (!node.predecessors.length && node.successors.length)
      node.column = Math.min(...node.successors.map((successor) => successor.column)) - 1;
}

function stackVertically(column: LayoutNode[]) {
  let y = -column.reduce((sum, node) => sum + node.height + ROW_GAP, 0) / 2;
  for (const node of column) {
    node.y = y;
    y += node.height + ROW_GAP;
  }
}

const computeMeanY = (nodes: LayoutNode[]) => nodes.reduce((sum, node) => sum + node.y, 0) / (nodes.length || 1);
