"""The freshness of a DAG now: the time since its last run started, judged by the live rule."""

from datetime import datetime

from pydantic import BaseModel

from dagwatch.catalog.watermarks import load_coverage
from dagwatch.domain.formatting import format_duration
from dagwatch.health.evaluation_inputs import load_dag_inputs
from dagwatch.health.history import DagHistory
from dagwatch.health.missed_runs import evaluate_next_run
from dagwatch.health.replay import build_replay_context
from dagwatch.health.rules import Setting
from dagwatch.health.run_results import ResultChanges


class OpenGap(BaseModel):
    """`value` and `high` are milliseconds since the start of the last run."""

    at: datetime
    value: float
    high: float | None = None
    is_breach: bool = False
    # True if the limit has passed, but the source's data does not reach that far.
    is_unknown: bool = False
    reason: str


def evaluate_open_gap(history: DagHistory, now: datetime) -> OpenGap | None:
    """Return None unless the next run is overdue or the DAG is paused. An outage does not hide a gap here."""
    starts = history.load_starts(1, end=now.timestamp())
    if not starts or starts[0][0] >= now.timestamp():
        return None
    dag, last_started_at = history.dag, starts[0][0]
    gap_s = now.timestamp() - last_started_at
    gap = OpenGap(at=now, value=round(1000 * gap_s), reason=f"The last run started {format_duration(gap_s)} ago. ")
    if dag.is_paused:
        return gap.model_copy(update={"reason": gap.reason + "The DAG is paused"})
    rules = history.rules.override_setting("freshness", Setting(enabled=True))
    context = build_replay_context(dag, rules, now.timestamp(), changed_at=dag.changed_at)
    [inputs] = load_dag_inputs(history.conn, dag.source_id, [context], ResultChanges(), ())
    next_run = inputs.next_run
    alerts = (
        next_run and evaluate_next_run(context, next_run, inputs.thresholds.get(next_run.measurement)).firing_alerts
    )
    if not alerts:
        return None
    gap.high = round(1000 * (alerts[0].since.timestamp() - last_started_at))
    watermark = load_coverage(history.conn, dag.source_id).get_watermark(dag).complete_until
    gap.is_breach, gap.is_unknown = alerts[0].since <= watermark, alerts[0].since > watermark
    gap.reason += alerts[0].summary if gap.is_breach else "Another was due, but no data has arrived for that time"
    return gap
