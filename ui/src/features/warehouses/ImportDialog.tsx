import { api, type Schema } from "@/api/client";
import { Field, FormDialog, type FormValues, formatCount, toast } from "@/components";
import type { Warehouse } from "./warehouse";

export function showQueryCounts(counts?: Schema["QueryCounts"]) {
  if (counts)
    toast(`${formatCount(counts.read, "new query", "new queries")}, ${counts.matched.toLocaleString()} matched.`);
}

export function ImportDialog({ warehouse, onClose }: { warehouse: Warehouse; onClose: () => void }) {
  const isPostgresLog = warehouse.settings.kind === "postgres";
  async function importFile({ formData, getText }: FormValues) {
    const dates = (getText("dates") || undefined) as "day-first" | "month-first" | undefined;
    const response = await api.POST("/api/v1/warehouses/import", {
      params: { query: { name: warehouse.name, dates, timezone: getText("timezone") || "UTC" } },
      body: formData.get("file") as never,
      bodySerializer: (file) => file,
      headers: { "Content-Type": "application/octet-stream" },
    });
    showQueryCounts(response.data);
  }
  return (
    <FormDialog
      title="Import query history"
      description={
        isPostgresLog ? "A csvlog or jsonlog file." : "CSV or JSON, with each query's text, start time and tag."
      }
      submitLabel="Import"
      onSubmit={importFile}
      onClose={onClose}
    >
      <Field
        label="File"
        hint="Up to 64 MB, optionally gzipped. For larger files, use the command dagwatch warehouse import."
      >
        <input name="file" type="file" required />
      </Field>
      {!isPostgresLog && (
        <div className="fields">
          <Field label="Time zone" hint="Applied to timestamps without a UTC offset.">
            <input name="timezone" placeholder="UTC" />
          </Field>
          <Field label="Date order (as in 01/02/2026)">
            <select name="dates">
              <option value="">Detect automatically</option>
              <option value="day-first">Day first</option>
              <option value="month-first">Month first</option>
            </select>
          </Field>
        </div>
      )}
    </FormDialog>
  );
}
