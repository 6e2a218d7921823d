"""Formats incident titles and notification texts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from dagwatch.alerts.grouping import AlertGroup
from dagwatch.alerts.matchers import LabelledAlert
from dagwatch.alerts.model import DEADLINE_KINDS, RECOVERED, AlertKind, StoredAlert
from dagwatch.alerts.notifications.policy import FLAP_WINDOW
from dagwatch.alerts.scope import Change
from dagwatch.domain.formatting import format_count, format_duration

_TITLES: dict[AlertKind, str] = {
    "source_down": "No data from {source}",
    "scheduler_down": "The scheduler of {source} is down",
    "queue_stalled": "The queue of {source} has stalled",
    "import_error": "{subject} cannot be imported",
    "task_failed": "{where} failed",
    "dag_failed": "{where} failed",
    "execution_status": "{where} failed",
    "auto_paused": "Airflow paused {where}",
    "unpause_failed": "{where} could not be unpaused",
    "check_failed": "A check on {dataset} failed",
    "stuck_queued": "{where} is stuck in the queue",
    "overrun": "{where} is running too long",
    "missed_run": "{where} missed a run",
    "freshness": "{where} is late",
    "execution_time": "{where} took an unusual time",
    "queue_time": "{where} queued for an unusual time",
    "job_duration": "{where} took an unusual time",
    "deadline_missed": "Deadline {subject} was missed",
    "deadline_at_risk": "Deadline {subject} is at risk",
    "check_warning": "A check on {dataset} warned",
    "creep": "{where} is getting slower",
}
# In order of precedence.
_CHANGE_PREFIXES: dict[Change, str] = {"new_error": "New error: ", "worse": "Escalated: ", "joined": "Spreading: "}
MANUAL_RESOLUTION = "Closed before every alert had recovered."
_MAX_SUMMARY_TITLES = 10
_MAX_TITLE_CAUSE_CHARS = 180

# Markup syntax differs by service and Apprise does not escape titles, so markup characters become homoglyphs.
_HOMOGLYPHS = str.maketrans({"<": "\u2039", ">": "\u203a", "`": "'", "*": "\u2217", "~": "\u223c", "@": "@\u200b"})
_WHITESPACE_AND_CONTROL_CHARS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def format_incident_title(group: AlertGroup, source: str | None) -> str:
    """The title leads with the cause, if that is known."""
    cause, effect = group.cause, _format_effect(group, source)
    return (
        f"{_truncate_text(cause.cause, _MAX_TITLE_CAUSE_CHARS)} ({effect})"
        if cause.signature and cause.cause
        else effect
    )


def _format_effect(group: AlertGroup, source: str | None) -> str:
    cause = group.cause
    dag_keys = {(alert.source_id, alert.dag_id) for alert in group.alerts if alert.dag_id}
    if group.reason == "error" and len(dag_keys) > 1 and cause.dag_id:
        return f"{len(dag_keys)} DAGs failed"
    effect = _TITLES[cause.kind].format(
        source=source,
        subject=cause.subject.rpartition("/")[2] if cause.kind == "import_error" else cause.subject,
        dataset=cause.dataset.name if cause.dataset else "",
        where=f"{cause.task_id} in {cause.dag_id}" if cause.task_id else cause.dag_id,
    )
    effect += " in a backfill" * cause.is_backfill
    other_dag_count = len(dag_keys - {(cause.source_id, cause.dag_id)})
    return f"{effect}, affecting {format_count(other_dag_count, 'DAG')}" if other_dag_count else effect


def sanitize_text(text: str, limit: int) -> str:
    """Return `text` as one line of at most `limit` characters, with mentions and markup neutralized."""
    line = _WHITESPACE_AND_CONTROL_CHARS.sub(" ", text).strip().translate(_HOMOGLYPHS)
    return _truncate_text(re.sub(r"(?<=\])(?=[(\[])|(?<=&)(?=#?\w+;)", "\u200b", line), limit)


def format_resolution(alerts: Sequence[StoredAlert]) -> str:
    """Say why the most severe of an incident's `alerts` ended. The result is RECOVERED only if all of them did."""
    level = max(alert.level for alert in alerts)
    latest_alerts = {alert.key: alert for alert in sorted(alerts, key=lambda alert: alert.id) if alert.level == level}
    dag_ids_by_reason: defaultdict[str, list[str | None]] = defaultdict(list)
    for alert in latest_alerts.values():
        if alert.clear_reason and alert.clear_reason != RECOVERED:
            dag_ids_by_reason[alert.clear_reason].append(alert.dag_id)
    has_several_dags = len({alert.dag_id for alert in latest_alerts.values()}) > 1
    sentences = [
        f"{_join_names(dag_ids)}: {reason}" if has_several_dags and any(dag_ids) else reason
        for reason, dag_ids in dag_ids_by_reason.items()
    ]
    return " ".join(sentences[:3]) or RECOVERED


def format_opened(
    title: str, items: Sequence[LabelledAlert], recurrence: str | None, changes: str | None, *, is_flapping: bool
) -> tuple[str, str]:
    """Return the title and text of an incident's first message. `items[0]` is the cause."""
    lines = [*_describe_cause(items[0]), changes or "", recurrence or "", *_list_deadlines(items)]
    if is_flapping:
        hours = FLAP_WINDOW.total_seconds() / 3600
        lines.append(f"This incident is flapping. You will be notified once it stays resolved for {hours:g} hours.")
    return _format_message(title, lines, items)


def format_update(
    title: str, items: Sequence[LabelledAlert], changes: Sequence[tuple[LabelledAlert, Change]], recurrence: str | None
) -> tuple[str, str]:
    """Return the title and text of a message that leads with the most important of `changes`."""
    leading_item, change = min(changes, key=lambda pair: list(_CHANGE_PREFIXES).index(pair[1]))
    new_labels = [item.alert.label for item, _ in changes if item.alert.kind not in DEADLINE_KINDS]
    task_dag_ids = {item.alert.dag_id for item, _ in changes if item.alert.task_id}
    new_line = _format_list("New", [label for label in new_labels if label not in task_dag_ids], _MAX_SUMMARY_TITLES)
    recurrence_line = recurrence if recurrence and change != "joined" and leading_item is items[0] else ""
    lines = [*_describe_cause(leading_item), recurrence_line, new_line, *_list_deadlines(items)]
    return _format_message(_CHANGE_PREFIXES[change] + title, lines, items)


def format_reminder(
    title: str, items: Sequence[LabelledAlert], open_duration: timedelta, assignee: str | None
) -> tuple[str, str]:
    status = (
        f"Open for {format_duration(open_duration.total_seconds())}{f', assigned to {assignee}' if assignee else ''}."
    )
    return _format_message(f"Still open: {title}", [*_describe_cause(items[0]), status, *_list_deadlines(items)], items)


def format_resolved(title: str, items: Sequence[LabelledAlert], resolution: str) -> tuple[str, str]:
    return _format_message(f"Resolved: {title}", [resolution], items)


def format_summary(titles: Sequence[str], predicate: str) -> tuple[str, str]:
    """Return the title and text of one message about many incidents. `titles` must already be sanitized."""
    lines = list(titles[:_MAX_SUMMARY_TITLES])
    if omitted_count := len(titles) - len(lines):
        lines.append(f"and {omitted_count} more")
    return f"{len(titles)} incidents {predicate}", "\n".join(lines)


def _describe_cause(item: LabelledAlert) -> list[str]:
    cause, summary = item.alert.cause or "", item.alert.summary
    return [summary] if cause in summary else [cause, summary]


def _list_deadlines(items: Sequence[LabelledAlert]) -> list[str]:
    return [
        _format_list(label, [item.alert.subject for item in items if item.alert.kind == kind and item.alert.is_open])
        for kind, label in (("deadline_missed", "Deadlines missed"), ("deadline_at_risk", "Deadlines at risk"))
    ]


def _format_message(title: str, lines: Sequence[str], items: Sequence[LabelledAlert]) -> tuple[str, str]:
    dag_items = [item for item in items if item.alert.kind not in DEADLINE_KINDS]
    paused_dag_ids = [item.alert.dag_id for item in items if item.alert.kind == "auto_paused" and item.alert.is_open]
    lines = [
        *lines,
        _format_list("Paused by Airflow", paused_dag_ids),
        _format_list("DAGs", [dag.dag_id for item in dag_items for dag in item.dags]),
        _format_list("Owners", [owner for item in dag_items for owner in item.owners]),
        _format_list("Source", [item.source for item in items]),
    ]
    return sanitize_text(title, 250), "\n".join(sanitize_text(line, 500) for line in lines if line)


def _format_list(label: str, values: Sequence[str | None], limit: int = 5) -> str:
    return f"{label}: {_join_names(values, limit)}" if any(values) else ""


def _join_names(values: Sequence[str | None], limit: int = 5) -> str:
    names = list(dict.fromkeys(filter(None, values)))
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def _truncate_text(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
