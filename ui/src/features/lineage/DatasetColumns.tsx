import { ChevronDown, ChevronRight } from "lucide-react";
import { NO_REFETCH, type Schema, useQuery } from "@/api/client";
import { buildUrl, Link, QueryBoundary, setParams, useParams } from "@/components";

/** Lists a dataset's columns. The selected column expands to show its column-level lineage. */
export function DatasetColumns({ node, columns }: { node: string; columns: Schema["DatasetColumn"][] }) {
  const { column: selectedColumn } = useParams();
  return (
    <ul className="list lineage-columns">
      {columns.map(({ name, type, description }) => (
        <li key={name}>
          <button
            type="button"
            className="row"
            aria-expanded={name === selectedColumn}
            onClick={() => setParams({ column: name === selectedColumn ? null : name })}
          >
            {name === selectedColumn ? <ChevronDown /> : <ChevronRight />}
            <span className="mono truncate">{name}</span>
            <span className="muted truncate grow">{description}</span>
            <span className="muted mono small truncate">{type}</span>
          </button>
          {name === selectedColumn && <ColumnLineage node={node} column={name} />}
        </li>
      ))}
    </ul>
  );
}

function ColumnLineage({ node, column }: { node: string; column: string }) {
  const lineage = useQuery("get", "/api/v1/lineage/column", { params: { query: { node, column } } }, NO_REFETCH);
  return (
    <QueryBoundary query={lineage}>
      {({ steps, truncated }) => (
        <div className="stack tight column-lineage">
          {steps.length === 0 && <span className="muted">No lineage is recorded for this column.</span>}
          {[...Map.groupBy(steps, (step) => step.direction)].map(([direction, directionSteps]) => (
            <div key={direction}>
              <strong className="small">{direction === "upstream" ? "Upstream columns" : "Downstream columns"}</strong>
              {directionSteps.map((step) => (
                <ColumnLineageStep key={JSON.stringify(step)} step={step} />
              ))}
            </div>
          ))}
          {truncated && <span className="muted">Only the nearest columns are listed.</span>}
        </div>
      )}
    </QueryBoundary>
  );
}

function ColumnLineageStep({ step }: { step: Schema["ColumnStep"] }) {
  const [{ namespace, name }, column] =
    step.direction === "upstream" ? [step.from_dataset, step.from_column] : [step.dataset, step.column];
  return (
    <p>
      <Link className="link" href={buildUrl("/dataset", { namespace, name, column })}>
        {name}.{column}
      </Link>{" "}
      <span className="muted small">
        via {step.by.name}
        {step.depth > 1 && `, depth ${step.depth}`}
      </span>
    </p>
  );
}
