import { Pencil, RefreshCw, Trash2, Upload } from "lucide-react";
import { useState } from "react";
import { api, useQuery } from "@/api/client";
import {
  Button,
  DescriptionList,
  FormDialog,
  formatDuration,
  Menu,
  MenuItem,
  Notice,
  navigateTo,
  Page,
  QueryBoundary,
  Stat,
  Time,
  useParams,
} from "@/components";
import { ImportDialog, showQueryCounts } from "./ImportDialog";
import { UnmatchedTags, UnparsedQueries } from "./UnmatchedQueries";
import { WarehouseDialog } from "./WarehouseDialog";
import { QUERY_COUNTERS, WAREHOUSE_KIND_LABELS, type Warehouse, WarehouseStatus } from "./warehouse";

export default function WarehousePage() {
  const { name = "" } = useParams();
  const warehouse = useQuery("get", "/api/v1/warehouses/one", { params: { query: { name } } });
  return <QueryBoundary query={warehouse}>{(data) => <WarehouseView warehouse={data} />}</QueryBoundary>;
}

function WarehouseView({ warehouse }: { warehouse: Warehouse }) {
  const { name, counts, interval_s, read_at, error, settings } = warehouse;
  const [dialog, setDialog] = useState<"edit" | "import" | "remove">();
  const closeDialog = () => setDialog(undefined);
  const request = { params: { query: { name } } };
  return (
    <Page
      title={name}
      breadcrumbs={[["Warehouses", "/warehouses"]]}
      badges={<WarehouseStatus warehouse={warehouse} />}
      description={
        <DescriptionList
          inline
          items={{
            Kind: WAREHOUSE_KIND_LABELS[settings.kind],
            Namespace: <span className="mono">{warehouse.namespace}</span>,
            "Poll interval": interval_s ? formatDuration(interval_s * 1000) : undefined,
            "Last import": read_at && <Time at={read_at} />,
          }}
        />
      }
      actions={
        <>
          {interval_s && (
            <Button
              icon={RefreshCw}
              onClick={() => api.POST("/api/v1/warehouses/read", request).then(({ data }) => showQueryCounts(data))}
            >
              Poll now
            </Button>
          )}
          <Button icon={Upload} onClick={() => setDialog("import")}>
            Import
          </Button>
          <Menu>
            <MenuItem icon={Pencil} onClick={() => setDialog("edit")}>
              Edit
            </MenuItem>
            <MenuItem icon={Trash2} variant="danger" onClick={() => setDialog("remove")}>
              Remove
            </MenuItem>
          </Menu>
        </>
      }
    >
      {error && (
        <Notice tone="danger" title="The last poll failed">
          {error}
        </Notice>
      )}
      {counts.read > 0 && counts.tagged === 0 && (
        <Notice tone="warning" title="No queries are tagged with a task">
          Install the Airflow plugin, which tags each task's queries. For warehouses other than PostgreSQL, Snowflake
          and BigQuery, also enable its query_comments option.
        </Notice>
      )}
      <div className="stats">
        {QUERY_COUNTERS.map(({ key, label, caption }) => (
          <Stat key={key} label={label} caption={caption} value={counts[key].toLocaleString()} />
        ))}
      </div>
      <UnmatchedTags name={name} />
      <UnparsedQueries name={name} />
      {dialog === "edit" && <WarehouseDialog warehouse={warehouse} onClose={closeDialog} />}
      {dialog === "import" && <ImportDialog warehouse={warehouse} onClose={closeDialog} />}
      {dialog === "remove" && (
        <FormDialog
          title={`Remove ${name}?`}
          description="Its secret, counts and queries are deleted. The lineage edges derived from them are retained."
          submitLabel="Remove"
          variant="danger"
          onSubmit={() => api.DELETE("/api/v1/warehouses", request).then(() => navigateTo("/warehouses"))}
          onClose={closeDialog}
        />
      )}
    </Page>
  );
}
