import { Check, CircleX, Clock, RotateCw } from "lucide-react";
import { api, PAGINATION_OPTIONS, type Schema, useInfiniteQuery } from "@/api/client";
import {
  Badge,
  Button,
  buildIncidentUrl,
  Card,
  type Column,
  EmptyState,
  formatCount,
  Link,
  PagedTable,
  SelectFilter,
  Time,
  toSentenceCase,
  useParams,
} from "@/components";
import "./alerts.css";

type Delivery = Schema["Delivery"];

const STATUSES: Delivery["status"][] = ["pending", "failed", "sent"];

export function DeliveryBadge({ delivery: { status, error } }: { delivery: Delivery }) {
  if (status === "sent")
    return (
      <Badge tone="success" icon={Check}>
        Sent
      </Badge>
    );
  if (status === "failed")
    return (
      <Badge tone="danger" icon={CircleX}>
        Failed
      </Badge>
    );
  return error ? (
    <Badge tone="warning" icon={RotateCw}>
      Retrying
    </Badge>
  ) : (
    <Badge tone="neutral" icon={Clock}>
      Pending
    </Badge>
  );
}

const COLUMNS: Column<Delivery>[] = [
  {
    title: "Message",
    renderCell: ({ incident_id, title, error, attempts, next_at }) => (
      <>
        {incident_id ? (
          <Link href={buildIncidentUrl(incident_id)} className="link">
            {title}
          </Link>
        ) : (
          title
        )}
        {error && (
          <p className="muted small break-words">
            {error} ({formatCount(attempts, "attempt")}
            {next_at && (
              <>
                , next retry <Time at={next_at} />
              </>
            )}
            )
          </p>
        )}
      </>
    ),
  },
  { title: "Channel", renderCell: ({ channel }) => channel, hideOnMobile: true },
  { title: "Created", renderCell: ({ created_at }) => <Time at={created_at} />, hideOnMobile: true },
  { title: "Status", renderCell: (delivery) => <DeliveryBadge delivery={delivery} /> },
  {
    title: "",
    renderCell: ({ id, error }) =>
      error && (
        <Button
          icon={RotateCw}
          label="Retry now"
          onClick={() => api.POST("/api/v1/deliveries/{delivery_id}/retry", { params: { path: { delivery_id: id } } })}
        />
      ),
  },
];

export function Deliveries() {
  const params = useParams();
  const status = STATUSES.find((candidate) => candidate === params.status);
  const deliveries = useInfiniteQuery(
    "get",
    "/api/v1/deliveries",
    { params: { query: { status, limit: 25 } } },
    PAGINATION_OPTIONS,
  );
  return (
    <Card
      title="Deliveries"
      flush
      actions={<SelectFilter name="status" label="Status" options={STATUSES} formatOption={toSentenceCase} />}
    >
      <PagedTable
        query={deliveries}
        columns={COLUMNS}
        getRowKey={({ id }) => id}
        emptyState={
          <EmptyState title={status ? `No ${status} deliveries` : "No deliveries yet"}>
            Send a test message to verify a channel.
          </EmptyState>
        }
      />
    </Card>
  );
}
