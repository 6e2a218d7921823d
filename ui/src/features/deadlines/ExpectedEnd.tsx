import { useQuery } from "@/api/client";
import { buildRunUrl, type RunRef } from "@/components";
import { formatForecastRange, formatTimeInZone } from "./format";

/** The forecast end time for one row in a list of running runs. All rows share one request. */
export default function ExpectedEnd({ run, isSingleDag }: { run: RunRef; isSingleDag?: boolean }) {
  const query = isSingleDag ? { source: run.source, dag_id: run.dag_id } : {};
  const forecasts = useQuery("get", "/api/v1/expected-ends", { params: { query } }).data?.items;
  const forecast = forecasts?.find((item) => buildRunUrl(item) === buildRunUrl(run));
  if (!forecast) return null;
  if (!forecast.expected_at || !forecast.earliest_at || !forecast.latest_at)
    return <span className="muted">no forecast</span>;
  return (
    <span className="muted" title={formatForecastRange(forecast.earliest_at, forecast.latest_at)}>
      ends ~{formatTimeInZone(forecast.expected_at)}
    </span>
  );
}
