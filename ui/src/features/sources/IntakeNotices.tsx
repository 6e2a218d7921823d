import { useState } from "react";
import { api, type Schema } from "@/api/client";
import { Button, FormDialog, formatCount, Notice, Time } from "@/components";

type Props = { source: Schema["SourceView"] };

export function DeadLetterNotice({ source: { name, dead_letters } }: Props) {
  const [isConfirming, setIsConfirming] = useState(false);
  const { count, error, next_retry_at } = dead_letters;
  if (!count) return null;
  return (
    <>
      <Notice tone="danger" title={`${formatCount(count, "push", "pushes")} could not be ingested`}>
        Failed pushes are stored as dead letters and retried automatically. Until then, pushed data counts as
        incomplete. Next retry: <Time at={next_retry_at} />.<pre className="line-clamp">{error}</pre>
        <div className="row">
          <Button permission="can_admin" onClick={() => setIsConfirming(true)}>
            Discard
          </Button>
        </div>
      </Notice>
      {isConfirming && (
        <FormDialog
          title={`Discard ${formatCount(count, "dead letter")}?`}
          submitLabel="Discard"
          variant="danger"
          onSubmit={() => api.DELETE("/api/v1/sources/dead-letters", { params: { query: { name } } })}
          onClose={() => setIsConfirming(false)}
        >
          <p>Their data is permanently deleted. A run that only they report may appear as missed.</p>
        </FormDialog>
      )}
    </>
  );
}

export function InvalidInputNotice({ source: { name, invalid_inputs } }: Props) {
  const { count, last_error, last_received_at } = invalid_inputs;
  if (!count) return null;
  const resetCount = () => api.DELETE("/api/v1/sources/invalid-inputs", { params: { query: { name } } });
  return (
    <Notice tone="warning" title={formatCount(count, "invalid input")}>
      These events, facts or entities were rejected or stored only in part. Latest: <Time at={last_received_at} />.
      <pre className="line-clamp">{last_error}</pre>
      <div className="row">
        <Button permission="can_admin" onClick={resetCount}>
          Reset count
        </Button>
      </div>
    </Notice>
  );
}
