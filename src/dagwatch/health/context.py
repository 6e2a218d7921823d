"""The types that the rules of a DAG share. A rule takes loaded data and returns a decision; it runs no query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from dagwatch.alerts import Alert, AlertKind
from dagwatch.db.bulk import Row
from dagwatch.health.rules import DurationMetric, EffectiveRules
from dagwatch.health.source_watermark import SourceWatermark


class Measurement(NamedTuple):
    """A run or task that started at `started_at` and has taken `value` seconds. Its thresholds have to be loaded."""

    metric: DurationMetric
    task_id: str
    started_at: float
    value: float


class Decision(NamedTuple):
    firing_alerts: Sequence[Alert] = ()
    # The watermark at which the decision may change without any new data.
    due_at: datetime | None = None


@dataclass(frozen=True)
class EvaluationContext:
    dag: Row
    rules: EffectiveRules
    source: SourceWatermark
    now: datetime
    # Keyed by (kind, task_id). task_id is empty for the DAG itself.
    open_alerts: Mapping[tuple[AlertKind, str], Alert]
    # When the DAG was last unpaused or its schedule last changed.
    changed_at: datetime | None = None
    open_backfill_alerts: Sequence[Alert] = ()
    # The DAG's row of `dag_pauses`.
    pause: Row | None = None

    def build_alert(self, kind: AlertKind, task_id: str, summary: str, since: datetime, **fields: Any) -> Alert:
        key_fields = {"source_id": self.source.id, "dag_id": self.dag.dag_id, "task_id": task_id or None}
        return Alert(kind=kind, summary=summary, since=since, **key_fields, **fields)

    def get_open_alerts(self, kind: AlertKind, task_id: str) -> list[Alert]:
        return [self.open_alerts[kind, task_id]] if (kind, task_id) in self.open_alerts else []

    def is_recent(self, ended_at: datetime) -> bool:
        """Whether a run or task that ended at `ended_at` is recent enough to alert on, unlike imported history."""
        return self.now - ended_at < (timedelta(days=1) if ended_at >= self.source.created_at else timedelta(hours=1))
