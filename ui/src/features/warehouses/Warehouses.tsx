import { Database, Plus } from "lucide-react";
import { useState } from "react";
import { PAGINATION_OPTIONS, useInfiniteQuery } from "@/api/client";
import { Button, Card, EmptyState, Page, PagedTable } from "@/components";
import { WarehouseDialog } from "./WarehouseDialog";
import { buildWarehouseUrl, QUERY_COUNTERS, WAREHOUSE_KIND_LABELS, WarehouseStatus } from "./warehouse";

export default function Warehouses() {
  const warehouses = useInfiniteQuery("get", "/api/v1/warehouses", {}, PAGINATION_OPTIONS);
  const [isAdding, setAdding] = useState(false);
  return (
    <Page
      title="Warehouses"
      description="A warehouse's query history shows which tables each task reads and writes, without changes to DAG code."
      actions={
        <Button variant="primary" icon={Plus} onClick={() => setAdding(true)}>
          Add warehouse
        </Button>
      }
    >
      <Card flush>
        <PagedTable
          query={warehouses}
          getRowKey={({ name }) => name}
          getRowUrl={({ name }) => buildWarehouseUrl(name)}
          emptyState={
            <EmptyState icon={Database} title="No warehouses">
              The SQL that Airflow reports is already analyzed. Add a warehouse to also capture the queries of raw
              cursors and command-line tools.
            </EmptyState>
          }
          columns={[
            { title: "Name", renderCell: ({ name }) => <strong>{name}</strong> },
            { title: "Kind", renderCell: ({ settings }) => WAREHOUSE_KIND_LABELS[settings.kind], hideOnMobile: true },
            { title: "Status", renderCell: (warehouse) => <WarehouseStatus warehouse={warehouse} /> },
            ...QUERY_COUNTERS.map(({ key, label }) => ({
              title: label,
              renderCell: ({ counts }: { counts: Record<typeof key, number> }) => counts[key].toLocaleString(),
              isNumeric: true,
              hideOnMobile: key !== "matched",
            })),
          ]}
        />
      </Card>
      {isAdding && <WarehouseDialog onClose={() => setAdding(false)} />}
    </Page>
  );
}
