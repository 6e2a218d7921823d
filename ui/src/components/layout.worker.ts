import { Graph, layout, type Point } from "@dagrejs/dagre";
import { computeColumnLayout } from "./columnLayout";

export type LayoutInput = {
  nodes: { id: string; width: number; height: number; parentId?: string }[];
  edges: { from: string; to: string }[];
};
export type Box = { x: number; y: number; width: number; height: number };
/** `boxes` and `bends` are in the order of the input's `nodes` and `edges`. */
export type LayoutResult = { boxes: Box[]; bends: Point[][] };

self.onmessage = ({ data: { nodes, edges } }: MessageEvent<LayoutInput>) => {
  const hasGroups = nodes.some((node) => node.parentId);
  const isLarge = nodes.length + edges.length > 600;
  if (isLarge && !hasGroups) return self.postMessage(computeColumnLayout({ nodes, edges }));
  const graph = new Graph({ compound: hasGroups });
  graph.setGraph({
    rankdir: "LR",
    nodesep: hasGroups ? 28 : 18,
    edgesep: hasGroups ? 20 : 10,
    ranksep: hasGroups ? 40 : 64,
    ranker: isLarge ? "tight-tree" : "network-simplex",
  });
  // Dagre stores nodes in plain objects, where an id such as "constructor" is not a safe key.
  const keys = new Map(nodes.map((node, index) => [node.id, `n${index}`]));
  const getKey = (id: string) => keys.get(id) ?? "";
  for (const { id, width, height } of nodes) graph.setNode(getKey(id), { width, height });
  for (const { id, parentId } of nodes) if (parentId) graph.setParent(getKey(id), getKey(parentId));
  for (const { from, to } of edges) graph.setEdge(getKey(from), getKey(to), {});
  layout(graph);

  const boxes = nodes.map(({ id }) => {
    const { x, y, width, height } = graph.node(getKey(id));
    return { x: x - width / 2, y: y - height / 2, width, height };
  });
  const bends = edges.map(({ from, to }) => graph.edge(getKey(from), getKey(to)).points.slice(2, -2));
  self.postMessage({ boxes, bends } satisfies LayoutResult);
};
