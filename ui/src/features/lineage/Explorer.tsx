import { keepPreviousData } from "@tanstack/react-query";
import { X } from "lucide-react";
import type { ReactNode } from "react";
import { type Schema, useQuery } from "@/api/client";
import { Button, Card, formatCount, Notice, QueryBoundary, SegmentedControl, setParams, useParams } from "@/components";
import { Graph } from "@/components/Graph";
import { buildDisplayGraph, type DisplayEdge, type DisplayNode, type ExploredNode } from "./displayGraph";
import { EdgePanel } from "./EdgePanel";
import { NodePanel } from "./NodePanel";
import type { NodeSelector } from "./nodes";

type Direction = "upstream" | "both" | "downstream";
type ListParam = "open" | "up" | "down" | "groups";

const MAX_NODES = 500;
const DEPTHS = [1, 2, 4, 8, 16, 100];

const parseIdList = (text?: string) => text?.split("-") ?? [];

/** Returns the last second of `day` in the browser's time zone, as an ISO timestamp. */
function getEndOfDay(day?: string) {
  const time = new Date(`${day}T23:59:59`);
  return Number.isNaN(time.getTime()) ? undefined : time.toISOString();
}

function useExploration(start: NodeSelector) {
  const { direction, depth = "4", as_of, open, up, down } = useParams();
  const query = {
    ...start,
    direction: direction as Direction | undefined,
    depth: Number(depth),
    limit: MAX_NODES,
    as_of: getEndOfDay(as_of),
    open: parseIdList(open),
    up: parseIdList(up),
    down: parseIdList(down),
  };
  return useQuery("get", "/api/v1/lineage/explore", { params: { query } }, { placeholderData: keepPreviousData });
}

export function Explorer({ start, viewSelector }: { start: NodeSelector; viewSelector: ReactNode }) {
  return (
    <>
      <ExplorerControls viewSelector={viewSelector} />
      <QueryBoundary query={useExploration(start)}>{(graph) => <ExplorerGraph graph={graph} />}</QueryBoundary>
    </>
  );
}

function ExplorerGraph({ graph }: { graph: Schema["Exploration"] }) {
  const params = useParams();
  const { displayNodes, displayEdges } = buildDisplayGraph(graph, parseIdList(params.groups));
  const selectedNode = graph.nodes.find((node) => node.id === params.pick);
  const [sourceId, targetId] = parseIdList(params.edge);

  function toggleId(param: ListParam, id: string) {
    const ids = parseIdList(params[param]);
    const updatedIds = ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id];
    setParams({ [param]: updatedIds.join("-"), near: id });
  }
  function handleNodeClick({ node, expandedDagId, group }: DisplayNode) {
    if (node) setParams({ pick: node.id, edge: null, column: null });
    else if (expandedDagId) toggleId("open", expandedDagId);
    else if (group) toggleId("groups", group);
  }
  function handleEdgeClick({ edge }: DisplayEdge) {
    if (edge.kind !== "contains") setParams({ edge: `${edge.from}-${edge.to}`, pick: null });
  }
  const nodesWithButtons = displayNodes.map((displayNode) => ({
    ...displayNode,
    extra: displayNode.node && <ExpandButtons node={displayNode.node} onExpand={toggleId} />,
  }));
  const focusId = [params.near, graph.start]
    .flatMap((id) => [id, `frame ${id}`])
    .find((id) => displayNodes.some((displayNode) => displayNode.id === id));
  const boundaryNodeCount = graph.nodes.filter((node) => node.more_upstream || node.more_downstream).length;

  return (
    <>
      {graph.truncated && (
        <Notice tone="warning" title={`Only the nearest ${graph.nodes.length} nodes are shown`}>
          More distant nodes are omitted
          {boundaryNodeCount > 0 &&
            `, and ${formatCount(boundaryNodeCount, "node has", "nodes have")} hidden neighbors`}
          . Select one direction, start from another node, or open Impact for the full list.
        </Notice>
      )}
      <div className="lineage-explorer">
        <Card flush fullHeight>
          <Graph
            nodes={nodesWithButtons}
            edges={displayEdges}
            selectedId={selectedNode?.id ?? graph.start}
            focusId={focusId}
            onNodeClick={handleNodeClick}
            onEdgeClick={handleEdgeClick}
          >
            {graph.edges.length === 0 && (
              <span className="muted">This node has no known upstream or downstream edges.</span>
            )}
          </Graph>
        </Card>
        {(selectedNode || targetId) && (
          <aside className="card stack lineage-panel" aria-label="Details">
            <Button
              className="lineage-close"
              variant="ghost"
              icon={X}
              label="Close"
              onClick={() => setParams({ pick: null, edge: null })}
            />
            {selectedNode ? (
              <NodePanel
                key={selectedNode.id}
                node={selectedNode}
                isExpanded={parseIdList(params.open).includes(selectedNode.id)}
                onToggle={() => {
                  toggleId("open", selectedNode.id);
                  setParams({ pick: null });
                }}
              />
            ) : (
              sourceId &&
              targetId && <EdgePanel sourceId={sourceId} targetId={targetId} asOf={getEndOfDay(params.as_of)} />
            )}
          </aside>
        )}
      </div>
    </>
  );
}

function ExpandButtons({ node, onExpand }: { node: ExploredNode; onExpand: (param: ListParam, id: string) => void }) {
  const directions = [
    ["up", "upstream", node.more_upstream],
    ["down", "downstream", node.more_downstream],
  ] as const;
  return directions.map(
    ([param, direction, hiddenCount]) =>
      hiddenCount > 0 && (
        <span key={param} className="lineage-expand" data-direction={direction}>
          <button
            type="button"
            aria-label={`Show ${hiddenCount} more ${direction} of ${node.name}`}
            onClick={() => onExpand(param, node.id)}
          >
            +{hiddenCount}
          </button>
        </span>
      ),
  );
}

function ExplorerControls({ viewSelector }: { viewSelector: ReactNode }) {
  const { direction = "both", depth = "4", as_of = "", open, up, down, groups } = useParams();
  return (
    <div className="row wrap">
      {viewSelector}
      <SegmentedControl
        label="Direction"
        value={direction}
        options={[
          ["upstream", "Upstream"],
          ["both", "Both"],
          ["downstream", "Downstream"],
        ]}
        onChange={(direction) => setParams({ direction })}
      />
      <select
        className="filter"
        aria-label="Depth"
        value={depth}
        onChange={({ target }) => setParams({ depth: target.value })}
      >
        {[...new Set([...DEPTHS, Number(depth)])].map((option) => (
          <option key={option} value={option}>
            Depth {option}
          </option>
        ))}
      </select>
      <label className="row muted lineage-date">
        As of
        <input
          type="date"
          className="filter"
          data-is-set={Boolean(as_of)}
          value={as_of}
          onChange={({ target }) => setParams({ as_of: target.value })}
        />
      </label>
      {(open || up || down || groups || as_of) && (
        <Button
          variant="ghost"
          onClick={() => setParams({ open: null, up: null, down: null, groups: null, as_of: null, near: null })}
        >
          Reset
        </Button>
      )}
    </div>
  );
}
