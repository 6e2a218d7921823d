"""Builds the alert of an occurrence, and says why an alert ended."""

from collections.abc import Sequence

from dagwatch.alerts import Alert
from dagwatch.deadlines.occurrence_status import Occurrence
from dagwatch.deadlines.summaries import format_margin
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.facts import DatasetName


def build_alert(definition: DeadlineConfig, occurrence: Occurrence, source_id: int | None) -> Alert | None:
    alerting_since = occurrence.alerting_since if occurrence.status in ("at_risk", "unknown") else None
    since = occurrence.due_at if occurrence.status == "missed" else alerting_since
    if since is None:
        return None
    return Alert(
        kind="deadline_missed" if occurrence.status == "missed" else "deadline_at_risk",
        source_id=source_id,
        dag_id=definition.dag_id,
        task_id=definition.task_id,
        dataset=DatasetName(definition.dataset.namespace, definition.dataset.name) if definition.dataset else None,
        subject=definition.name,
        summary=occurrence.summary,
        since=since,
        details={"team": definition.team} if definition.team else {},
        occurrence_key=occurrence.due_at.isoformat(),
        cause_task_keys=tuple(
            (step["source_id"], step["dag_id"], step["task_id"]) for step in occurrence.path if step["is_deciding"]
        ),
    )


def format_clear_reason(alert: Alert, occurrences: Sequence[Occurrence], firing_alert: Alert | None) -> str:
    """`occurrences` and `firing_alert` are the result of the evaluation in which `alert` stopped firing."""
    occurrence = next((item for item in occurrences if item.due_at.isoformat() == alert.occurrence_key), None)
    deadline = f"Deadline {alert.subject}"
    if occurrence and occurrence.delivered_at:
        margin = format_margin((occurrence.delivered_at - occurrence.due_at).total_seconds())
        return f"{deadline} was {occurrence.status}: it was ready {margin}."
    if occurrence is None or not occurrence.is_open:
        is_delivered = any(item.delivered_at for item in occurrences)
        return f"{deadline} was not met, and its next occurrence {'is ready' if is_delivered else 'has begun'}."
    if firing_alert and firing_alert.kind == alert.kind:
        return f"{deadline} has other writers now, so another alert replaces this one."
    descriptions = {
        "missed": "was missed",
        "on_track": "is back on track",
        "at_risk": "is no longer likely to be missed",
    }
    return f"{deadline} {descriptions.get(occurrence.status, 'has no forecast any more')}."
