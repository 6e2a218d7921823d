import {
  Background,
  BaseEdge,
  type Edge,
  type EdgeProps,
  Handle,
  MarkerType,
  type Node,
  type NodeProps,
  Panel,
  Position,
  ReactFlow,
  ReactFlowProvider,
  useReactFlow,
} from "@xyflow/react";
import "@xyflow/react/base.css";
import { type LucideIcon, Maximize, Minus, Plus } from "lucide-react";
import { type ReactNode, useEffect, useState } from "react";
import { Button } from "./Button";
import { EmptyState, Loading } from "./Feedback";
import type { Box, LayoutInput, LayoutResult } from "./layout.worker";
import { getStateAppearance, StateIcon, type Tone } from "./State";
import "./graph.css";

export type GraphNode = {
  id: string;
  label: string;
  detail?: ReactNode;
  icon?: LucideIcon;
  /** An Airflow state, which determines the node's state icon and default tone. */
  state?: string | null;
  tone?: Tone;
  /** The id of the group node that contains this node. A group node has no edges. */
  parentId?: string;
  /** Rendered below the label. Set `height` to make room for it. */
  extra?: ReactNode;
  width?: number;
  height?: number;
};
export type GraphEdge = {
  from: string;
  to: string;
  isDashed?: boolean;
  isFaded?: boolean;
  isBidirectional?: boolean;
  tone?: Tone;
};

type GraphProps<N, E> = {
  nodes: N[];
  edges: E[];
  selectedId?: string;
  /** The id of the node to center on when the whole graph does not fit at MIN_READABLE_ZOOM. */
  focusId?: string;
  onNodeClick?: (node: N) => void;
  onEdgeClick?: (edge: E) => void;
  /** Controls or a legend, overlaid on the top left corner. */
  children?: ReactNode;
};

const MIN_READABLE_ZOOM = 0.55;

/** A left-to-right graph that fills its parent element, such as a <Card flush fullHeight>. */
export function Graph<N extends GraphNode, E extends GraphEdge>(props: GraphProps<N, E>) {
  return (
    <ReactFlowProvider>
      <GraphCanvas {...props} />
    </ReactFlowProvider>
  );
}

type Layout = { boxes: Map<string, Box>; bends: Map<string, LayoutResult["bends"][number]> };

const getEdgeId = ({ from, to }: GraphEdge) => JSON.stringify([from, to]);

/** Computes the layout in a web worker, and recomputes it only when the nodes, sizes or edges change. */
function useLayout(nodes: GraphNode[], edges: GraphEdge[]): Layout | "failed" | undefined {
  const [layout, setLayout] = useState<Layout | "failed">();
  const inputJson = JSON.stringify({
    nodes: nodes.map(({ id, parentId, width = 208, height = 50 }) => ({ id, parentId, width, height })),
    edges: edges.map(({ from, to }) => ({ from, to })),
  } satisfies LayoutInput);
  useEffect(() => {
    const input: LayoutInput = JSON.parse(inputJson);
    const worker = new Worker(new URL("./layout.worker.ts", import.meta.url), { type: "module" });
    worker.onerror = () => setLayout("failed");
    worker.onmessage = ({ data }: MessageEvent<LayoutResult>) =>
      setLayout({
        boxes: new Map(input.nodes.map(({ id }, index) => [id, data.boxes[index] as Box])),
        bends: new Map(input.edges.map((edge, index) => [getEdgeId(edge), data.bends[index] ?? []])),
      });
    worker.postMessage(input);
    return () => worker.terminate();
  }, [inputJson]);
  return layout;
}

function GraphCanvas<N extends GraphNode, E extends GraphEdge>({
  nodes,
  edges: inputEdges,
  selectedId,
  focusId,
  onNodeClick,
  onEdgeClick,
  children,
}: GraphProps<N, E>) {
  const nodeIds = new Set(nodes.map((node) => node.id));
  const edges = new Map(
    inputEdges
      .filter(({ from, to }) => from !== to && nodeIds.has(from) && nodeIds.has(to))
      .map((edge) => [getEdgeId(edge), edge]),
  );
  const layout = useLayout(nodes, [...edges.values()]);
  const flow = useReactFlow();
  const [container, setContainer] = useState<HTMLElement | null>(null);

  // biome-ignore lint/correctness/useExhaustiveDependencies: only a new layout resets the viewport
  useEffect(() => {
    if (!container || typeof layout !== "object" || !flow.viewportInitialized) return;
    flow.setViewport(
      computeInitialViewport([...layout.boxes.values()], layout.boxes.get(focusId ?? selectedId ?? ""), container),
    );
  }, [layout, container, flow.viewportInitialized]);

  if (layout === "failed")
    return (
      <EmptyState title="This graph is too large to display">
        Collapse groups or reduce the depth to show fewer nodes.
      </EmptyState>
    );
  if (!layout) return <Loading />;

  const groupIds = new Set(nodes.map((node) => node.parentId));
  const flowNodes = nodes.flatMap((node): FlowNode[] => {
    const box = layout.boxes.get(node.id);
    if (!box) return [];
    const { x, y, width, height } = box;
    const isGroup = groupIds.has(node.id);
    const data = { node, isGroup, isSelected: node.id === selectedId, onClick: () => onNodeClick?.(node) };
    const handles = [
      { type: "target" as const, position: Position.Left, x: 0, y: height / 2, width: 0, height: 0 },
      { type: "source" as const, position: Position.Right, x: width, y: height / 2, width: 0, height: 0 },
    ];
    // With explicit sizes and handles, React Flow skips measuring and can render only the visible nodes.
    return [
      {
        id: node.id,
        type: "box",
        position: { x, y },
        width,
        height,
        measured: { width, height },
        handles,
        data,
        zIndex: isGroup ? -1 : 1,
      },
    ];
  });
  const flowEdges = [...edges].flatMap(([id, edge]): FlowEdge[] => {
    const bends = layout.bends.get(id);
    if (!bends) return [];
    const isAdjacent = edge.from === selectedId || edge.to === selectedId;
    const color = `var(--${edge.tone ?? (isAdjacent ? "accent" : "graph-edge")})`;
    const style = {
      stroke: color,
      strokeWidth: 1.5,
      strokeDasharray: edge.isDashed ? "5 4" : undefined,
      opacity: edge.isFaded ? 0.4 : 1,
    };
    const markerEnd = { type: MarkerType.ArrowClosed, color, width: 13, height: 13 };
    const markerStart = edge.isBidirectional ? markerEnd : undefined;
    return [{ id, type: "curve", source: edge.from, target: edge.to, data: { bends }, style, markerStart, markerEnd }];
  });

  return (
    <div className="graph" ref={setContainer} data-has-edge-action={Boolean(onEdgeClick)}>
      <ReactFlow
        nodes={flowNodes}
        edges={flowEdges}
        nodeTypes={NODE_TYPES}
        edgeTypes={EDGE_TYPES}
        onEdgeClick={onEdgeClick && ((_, { id }) => onEdgeClick(edges.get(id) as E))}
        onlyRenderVisibleElements={nodes.length > 100}
        nodesDraggable={false}
        nodesConnectable={false}
        nodesFocusable={false}
        edgesFocusable={false}
        elementsSelectable={false}
        zoomOnDoubleClick={false}
        minZoom={0.05}
        maxZoom={1.5}
      >
        <Background gap={20} />
        {children && (
          <Panel position="top-left" className="row wrap">
            {children}
          </Panel>
        )}
        <Panel position="bottom-left" className="row">
          <Button icon={Plus} label="Zoom in" isRepeatable onClick={() => void flow.zoomIn({ duration: 150 })} />
          <Button icon={Minus} label="Zoom out" isRepeatable onClick={() => void flow.zoomOut({ duration: 150 })} />
          <Button
            icon={Maximize}
            label="Fit to view"
            onClick={() => void flow.fitView({ duration: 200, maxZoom: 1 })}
          />
        </Panel>
      </ReactFlow>
    </div>
  );
}

/** Fits the whole graph if that needs at least MIN_READABLE_ZOOM. Otherwise shows `focusBox` or the leftmost node. */
function computeInitialViewport(boxes: Box[], focusBox: Box | undefined, { clientWidth, clientHeight }: HTMLElement) {
  const margin = 32;
  const width = Math.max(1, ...boxes.map((box) => box.x + box.width));
  const height = Math.max(1, ...boxes.map((box) => box.y + box.height));
  const fitZoom = Math.min(1, (clientWidth - 2 * margin) / width, (clientHeight - 2 * margin) / height);
  const zoom = fitZoom < MIN_READABLE_ZOOM ? 0.8 : fitZoom;
  const anchorBox = focusBox ?? boxes.toSorted((a, b) => a.x - b.x)[0] ?? { x: 0, y: 0, width, height };
  const computeOffset = (viewportSize: number, size: number, center: number) =>
    size * zoom <= viewportSize - margin
      ? (viewportSize - size * zoom) / 2
      : Math.min(margin, Math.max(viewportSize - margin - size * zoom, viewportSize / 2 - center * zoom));
  return {
    zoom,
    x: computeOffset(clientWidth, width, anchorBox.x + anchorBox.width / 2),
    y: computeOffset(clientHeight, height, anchorBox.y + anchorBox.height / 2),
  };
}

type FlowNode = Node<{ node: GraphNode; isGroup: boolean; isSelected: boolean; onClick: () => void }>;
type FlowEdge = Edge<{ bends: LayoutResult["bends"][number] }>;

function BoxNode({ data: { node, isGroup, isSelected, onClick } }: NodeProps<FlowNode>) {
  const { label, detail, icon: Icon, state, tone, extra } = node;
  return (
    <div
      className={isGroup ? "graph-group" : "graph-node"}
      data-tone={tone ?? getStateAppearance(state).tone}
      data-is-selected={isSelected}
    >
      <button type="button" className="row" title={label} onClick={onClick}>
        {Icon && <Icon />}
        <span className="grow">
          <strong className="truncate">{label}</strong>
          {detail && <span className="muted small truncate">{detail}</span>}
        </span>
        {state !== undefined && <StateIcon state={state} />}
      </button>
      {extra}
      <Handle type="target" position={Position.Left} />
      <Handle type="source" position={Position.Right} />
    </div>
  );
}

/** Passes through the layout's bend points, so that a long edge is routed between nodes instead of behind them. */
function CurvedEdge({ sourceX, sourceY, targetX, targetY, data, style, markerStart, markerEnd }: EdgeProps<FlowEdge>) {
  const waypoints = (data?.bends ?? []).filter(({ x }) => x > sourceX + 60 && x < targetX - 60);
  const [first, last] = [waypoints[0], waypoints.at(-1)];
  const entry = first ? [{ x: Math.min(first.x, sourceX + 60), y: first.y }] : [];
  const exit = last ? [{ x: Math.max(last.x, targetX - 60), y: last.y }] : [];
  let [x, y] = [sourceX, sourceY];
  let path = `M${x},${y}`;
  for (const next of [...entry, ...waypoints, ...exit, { x: targetX, y: targetY }]) {
    const controlOffset = next.x >= x ? (next.x - x) / 2 : 120;
    path += `C${x + controlOffset},${y} ${next.x - controlOffset},${next.y} ${next.x},${next.y}`;
    ({ x, y } = next);
  }
  return <BaseEdge path={path} style={style} markerStart={markerStart} markerEnd={markerEnd} />;
}

const NODE_TYPES = { box: BoxNode };
const EDGE_TYPES = { curve: CurvedEdge };
