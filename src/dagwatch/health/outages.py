"""The rules of a source: outages of Airflow, its scheduler and its workers, and import errors. They run no query."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from dagwatch.alerts import Alert
from dagwatch.catalog.source_state import SOURCE_FIELDS
from dagwatch.catalog.watermarks import MIN_SOURCE_TIMEOUT, IngestionStatus, SourceCoverage, get_heartbeat_timeout
from dagwatch.db.bulk import Row
from dagwatch.db.schema import EPOCH
from dagwatch.domain.event_cadence import MIN_TIMEOUT, learn_idle_timeout
from dagwatch.domain.formatting import format_duration, format_time
from dagwatch.domain.merging import get_observed_at
from dagwatch.health.rules import EffectiveRules

# How long a source may send data without completing a sync, as in a first import.
MAX_SYNC_DURATION = timedelta(hours=1)
_DEAD_LETTER_OCCURRENCE = "dead letter"


@dataclass(frozen=True)
class SourceInputs:
    source: Row
    rules: EffectiveRules
    # (kind, subject)
    open_alert_keys: Collection[tuple[str, str]]
    coverage: SourceCoverage
    ingestion: IngestionStatus
    # The start of Dagwatch's own uptime.
    up_since: datetime
    # For each unpaused DAG with queued tries: `dag_id`, `is_active`, `oldest_queued_at` and `queued_count`.
    queued_by_dag: Sequence[Row]
    import_errors: Row | None
    # The error of a dead letter that several retries have not resolved.
    dead_letter_error: str | None
    # In minutes since 1970. Empty unless `may_be_overdue`.
    active_minutes: Sequence[int]


def apply_source_rules(inputs: SourceInputs, now: datetime) -> tuple[list[Alert], datetime | None]:
    """Return the source's firing alerts and when it must be evaluated again."""
    source_down_alert, stale_at = _evaluate_source_down(inputs, now)
    outage_alerts = (
        _evaluate_dead_letter(inputs, now) or source_down_alert or _evaluate_event_cadence(inputs, now),
        *_evaluate_partial_senders(inputs, now),
        _evaluate_scheduler_down(inputs.source, inputs.rules),
        _evaluate_queue_stalled(inputs),
    )
    next_evaluation_at = min(filter(None, (stale_at, inputs.ingestion.recheck_at)), default=None)
    return [*filter(None, outage_alerts), *_evaluate_import_errors(inputs)], next_evaluation_at


def _evaluate_source_down(inputs: SourceInputs, now: datetime) -> tuple[Alert | None, datetime | None]:
    """Return the source_down alert if every periodic ingestion method has timed out.

    Otherwise the second value is the time at which they will have, if any.
    """
    max_s = inputs.rules.get_rule("source_down").max_s
    timings = [timing for timing in inputs.ingestion.timings if timing.interval_s or max_s]
    if not timings or not inputs.rules.is_enabled("source_down"):
        return None, None
    up_since = _get_countdown_start(inputs)
    deadlines = []
    for last_received_at, watermark, interval_s in timings:
        timeout = timedelta(seconds=max_s) if max_s else get_heartbeat_timeout(interval_s)
        deadlines.append(min(max(last_received_at, up_since), max(watermark, up_since) + MAX_SYNC_DURATION) + timeout)
    if now < max(deadlines):
        return None, max(deadlines)

    last_received_at, watermark, _ = max(timings)
    error = inputs.ingestion.sync_error
    if last_received_at > watermark + MAX_SYNC_DURATION:
        since, summary = watermark, f"No sync has been complete since {format_time(watermark)}"
    else:
        since, summary = last_received_at, f"No data received from Airflow since {format_time(last_received_at)}"
    summary = f"{summary}: {error}" if error else summary
    return Alert(kind="source_down", source_id=inputs.source.id, summary=summary, since=since, error=error), None


def _get_countdown_start(inputs: SourceInputs, subject: str = "") -> datetime:
    """Dagwatch's own downtime neither raises nor clears source_down."""
    return EPOCH if ("source_down", subject) in inputs.open_alert_keys else inputs.up_since


def may_be_overdue(ingestion: IngestionStatus, now: datetime) -> bool:
    """Whether the source has been idle for so long that its cadence must be evaluated."""
    return ingestion.idle_since is not None and now - ingestion.idle_since >= timedelta(minutes=MIN_TIMEOUT)


def _evaluate_event_cadence(inputs: SourceInputs, now: datetime) -> Alert | None:
    idle_since, rules = inputs.ingestion.idle_since, inputs.rules
    if idle_since is None or not rules.is_enabled("source_down") or rules.get_rule("source_down").max_s:
        return None
    start = max(idle_since, _get_countdown_start(inputs))
    timeout_minutes = learn_idle_timeout(
        inputs.active_minutes, start.timestamp() / 60, rules.get_rule("source_down").holidays
    )
    if timeout_minutes is None or now < start + timedelta(minutes=timeout_minutes):
        return None
    summary = (
        f"No events received since {format_time(idle_since)}. "
        f"At that point of the week, the next one usually arrives within {format_duration(timeout_minutes * 60)}"
    )
    return Alert(kind="source_down", source_id=inputs.source.id, summary=summary, since=idle_since)


def _evaluate_dead_letter(inputs: SourceInputs, now: datetime) -> Alert | None:
    """A dead letter stops the watermark, and with it the alerts on missed runs, so it must itself be reported."""
    if inputs.dead_letter_error is None or not inputs.rules.is_enabled("source_down"):
        return None
    summary = (
        "A push could not be ingested, so missed runs are not detected. "
        "Remove the cause, or discard the dead letters on the source's page"
    )
    since = now - MIN_SOURCE_TIMEOUT
    return Alert(
        kind="source_down",
        source_id=inputs.source.id,
        summary=summary,
        since=since,
        error=inputs.dead_letter_error,
        occurrence_key=_DEAD_LETTER_OCCURRENCE,
    )


def _evaluate_partial_senders(inputs: SourceInputs, now: datetime) -> Iterator[Alert]:
    """Report each sender that has stopped. The alerts have a `subject`, because the other DAGs are unaffected."""
    max_s = inputs.rules.get_rule("source_down").max_s
    for sender in inputs.ingestion.partial_senders if inputs.rules.is_enabled("source_down") else ():
        timeout = timedelta(seconds=max_s) if max_s else get_heartbeat_timeout(sender.interval_s or 0)
        if sender.dag_ids and now >= max(sender.last_received_at, _get_countdown_start(inputs, sender.label)) + timeout:
            dag_ids = ", ".join(sorted(sender.dag_ids)[:3]) + (" and others" if len(sender.dag_ids) > 3 else "")
            yield Alert(
                kind="source_down",
                source_id=inputs.source.id,
                subject=sender.label,
                summary=f"No sync of the {sender.method} for {dag_ids} since {format_time(sender.last_received_at)}",
                since=sender.last_received_at,
            )


def explain_cleared_intake_alert(inputs: SourceInputs, alert: Alert) -> str | None:
    """Return why a source_down alert has ended, if the arrival of other data does not explain it."""
    if alert.kind != "source_down" or not inputs.rules.is_enabled("source_down"):
        return None
    if alert.occurrence_key == _DEAD_LETTER_OCCURRENCE:
        return "No dead letter holds back the source's data any more."
    if alert.subject and all(sender.label != alert.subject for sender in inputs.ingestion.partial_senders):
        return "Another sender or ingestion method has replaced it."
    return None


def get_scheduler_down_since(source: Row, timeout: timedelta) -> datetime | None:
    """Return the scheduler's last heartbeat time if it was older than `timeout` when it was last observed."""
    version = SOURCE_FIELDS.get_version(source.field_versions, "scheduler_seen_at")
    seen_at: datetime | None = source.scheduler_seen_at or source.scheduler_alive_at
    if seen_at is None:
        return get_observed_at(version) if version else None
    return seen_at if get_observed_at(version) - seen_at > timeout else None


def _evaluate_scheduler_down(source: Row, rules: EffectiveRules) -> Alert | None:
    since = get_scheduler_down_since(source, timedelta(seconds=rules.get_rule("scheduler_down").max_s or 0))
    if since is None or not rules.is_enabled("scheduler_down"):
        return None
    last_heartbeat_at = source.scheduler_seen_at or source.scheduler_alive_at
    description = (
        f"The scheduler's last heartbeat was at {format_time(since)}"
        if last_heartbeat_at
        else "No scheduler is running"
    )
    return Alert(
        kind="scheduler_down", source_id=source.id, summary=f"{description}. No run or task will start.", since=since
    )


def _evaluate_queue_stalled(inputs: SourceInputs) -> Alert | None:
    # A try is known to be queued only up to the watermark of its own DAG.
    queued_intervals = [
        (dag.oldest_queued_at, min(inputs.coverage.get_watermark(dag).complete_until, inputs.ingestion.watermark))
        for dag in inputs.queued_by_dag
        if dag.oldest_queued_at
    ]
    if not queued_intervals or not inputs.rules.is_enabled("queue_stalled"):
        return None
    source, queued_count = inputs.source, sum(dag.queued_count for dag in inputs.queued_by_dag)
    oldest_queued_at, watermark = min(start for start, _ in queued_intervals), max(end for _, end in queued_intervals)
    limit = timedelta(seconds=inputs.rules.get_rule("queue_stalled").max_s or 0)
    was_stalled = ("queue_stalled", "") in inputs.open_alert_keys
    last_start = max(source.task_started_at or oldest_queued_at, source.recovered_at or EPOCH)
    # Airflow requeues a task after ten minutes, which resets queued_at, so its age alone is not sufficient.
    has_backlog = was_stalled or sum(end - start >= limit / 2 for start, end in queued_intervals) > 1
    if not has_backlog or watermark - last_start < limit:
        return None
    idle_duration = format_duration((watermark - last_start).total_seconds())
    summary = f"No task has started for {idle_duration} while {queued_count} wait in the queue. Check the workers."
    return Alert(kind="queue_stalled", source_id=source.id, summary=summary, since=max(oldest_queued_at, last_start))


def _evaluate_import_errors(inputs: SourceInputs) -> list[Alert]:
    if inputs.import_errors is None or not inputs.rules.is_enabled("import_error"):
        return []
    return [
        Alert(
            kind="import_error",
            source_id=inputs.source.id,
            subject=file["fileloc"],
            summary=f"Airflow cannot import {file['fileloc']}",
            since=inputs.import_errors.observed_at,
            error=file["error"],
        )
        for file in inputs.import_errors.files
    ]
