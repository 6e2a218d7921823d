import { useQuery } from "@/api/client";
import { Notice, type RunRef, Time } from "@/components";

const TONES = {
  waiting: "info",
  ended: "success",
  unconfirmed: "warning",
  did_not_hold: "danger",
  teardown_blocked: "danger",
  teardown_failed: "danger",
} as const;

export default function StopNotice({ source, dag_id, run_id }: RunRef) {
  const stop = useQuery("get", "/api/v1/operations/stop", { params: { query: { source, dag_id, run_id } } }).data;
  return (
    stop && (
      <Notice tone={TONES[stop.status]}>
        Stop requested <Time at={stop.asked_at} />. {stop.message}
      </Notice>
    )
  );
}
