"""Detects that Airflow paused a DAG after consecutive failed runs, and raises the alerts of a paused DAG."""

from collections.abc import Collection, Sequence
from datetime import timedelta

import sqlalchemy as sa

from dagwatch.alerts import Alert
from dagwatch.catalog.pauses import NO_REQUEST, load_pause_rows, update_pause
from dagwatch.db.bulk import Row
from dagwatch.db.tables.catalog import runs
from dagwatch.domain.formatting import format_count, format_time
from dagwatch.health.context import EvaluationContext

# An observation's time can differ from Airflow's clock by this much.
MAX_CLOCK_SKEW = timedelta(seconds=5)
# A sync can read a DAG this long after the time that it reports as observed.
MAX_READ_DELAY = timedelta(minutes=1)
MAX_CHECKED_RUNS = 100

# A run that was triggered after the pause stays queued.
_SELECT_LATEST_RUNS = (
    sa.select(*runs.c["run_id", "state", "started_at", "ended_at"])
    .where(runs.c.dag_pk == sa.bindparam("dag_pk"), runs.c.is_active, runs.c.state != "queued")
    .order_by(runs.c.sort_at.desc(), runs.c.id.desc())
    .limit(sa.bindparam("count", type_=sa.Integer))
)


def update_pauses(conn: sa.Connection, dags: Collection[Row]) -> dict[int, Row]:
    """Record the cause of each automatic pause among `dags`, and return the pauses by dag_pk."""
    pauses = load_pause_rows(conn, [dag.id for dag in dags if dag.is_paused])
    changed_pks = []
    for dag_pk, pause in pauses.items():
        values: dict[str, object] = {}
        if pause.is_auto_paused is False:
            values = {"failed_run_id": None, "failed_at": None}
        elif pause.max_failed_runs:
            parameters = {"dag_pk": dag_pk, "count": min(pause.max_failed_runs, MAX_CHECKED_RUNS)}
            if run := find_cause(pause, conn.execute(_SELECT_LATEST_RUNS, parameters).all()):
                values = {"failed_run_id": run.run_id, "failed_at": run.ended_at}
                if run.started_at > pause.paused_at:
                    values |= {"unpaused_at": run.started_at, "paused_at": run.ended_at, "is_requested": False}
                if pause.requested_at and run.started_at > pause.requested_at:
                    values |= NO_REQUEST
        if any(getattr(pause, name) != value for name, value in values.items()):
            update_pause(conn, dag_pk, values)
            changed_pks.append(dag_pk)
    return pauses | load_pause_rows(conn, changed_pks)


def find_cause(pause: Row, latest_runs: Sequence[Row]) -> Row | None:
    """Return the run whose failure made Airflow pause the DAG. `latest_runs` has at most `max_failed_runs` rows.

    Airflow also logs an automatic pause if a run of a paused DAG fails, so its log alone is not sufficient.
    """
    if not latest_runs or not all(run.state == "failed" and run.ended_at for run in latest_runs):
        return None
    if not pause.is_auto_paused and len(latest_runs) < min(pause.max_failed_runs, MAX_CHECKED_RUNS):
        return None
    run = max(latest_runs, key=lambda run: run.ended_at)
    if run.started_at is None:
        return None
    if any(time and run.started_at <= time < run.ended_at for time in (pause.user_paused_at, pause.requested_at)):
        return None
    # Airflow starts no run of a paused DAG, so the DAG was unpaused between two syncs.
    if run.started_at > pause.paused_at + MAX_CLOCK_SKEW * (bool(pause.is_requested) and not pause.is_auto_paused):
        return run
    if pause.is_requested or run.ended_at > pause.paused_at + MAX_READ_DELAY:
        return None
    tolerance = MAX_READ_DELAY if pause.is_auto_paused else MAX_CLOCK_SKEW
    return None if pause.unpaused_at and pause.unpaused_at > run.ended_at + tolerance else run


def evaluate_pause(context: EvaluationContext) -> list[Alert]:
    pause, alerts = context.pause, []
    if pause is None or not context.dag.is_active:
        return []
    if pause.failed_run_id and (context.is_recent(pause.failed_at) or context.get_open_alerts("auto_paused", "")):
        runs_text = format_count(pause.max_failed_runs, "failed run") + " in a row" * (pause.max_failed_runs > 1)
        summary = f"Airflow paused the DAG after {runs_text}. Nothing runs until it is unpaused"
        causes = ((context.source.id, context.dag.dag_id, None),)
        fields = {"run_id": pause.failed_run_id, "cause_task_keys": causes}
        alerts.append(context.build_alert("auto_paused", "", summary, pause.failed_at, **fields))
    if pause.error:
        summary = f"The pause by {pause.actor} ended at {format_time(pause.ends_at)}, but the DAG is still paused"
        fields = {"error": pause.error, "occurrence_key": pause.ends_at.isoformat()}
        alerts.append(context.build_alert("unpause_failed", "", summary, pause.ends_at, **fields))
    return alerts


def is_newly_auto_paused(context: EvaluationContext) -> bool:
    pause = context.pause
    is_recent = bool(pause and pause.failed_at and context.is_recent(pause.failed_at))
    return is_recent and not context.get_open_alerts("auto_paused", "")


def filter_paused_failures(context: EvaluationContext, alerts: Sequence[Alert]) -> list[Alert]:
    """A paused DAG keeps its open alerts, and raises only the failures that arrived together with the pause."""
    return [
        kept
        for alert in alerts
        for kept in (
            [alert] if _precedes_pause(context, alert) else context.get_open_alerts(alert.kind, alert.task_id or "")
        )
    ]


def explain_cleared_pause_alert(context: EvaluationContext, alert: Alert) -> str:
    if not context.dag.is_paused:
        return "The DAG was unpaused."
    return "The pause was changed." if alert.kind == "unpause_failed" else "The DAG was unpaused and paused again."


def _precedes_pause(context: EvaluationContext, alert: Alert) -> bool:
    pause = context.pause
    if pause is None or not context.is_recent(alert.since):
        return False
    if pause.failed_at:
        return bool(alert.since <= pause.failed_at)
    # A stop pauses the DAG and then fails its run.
    paused_at = pause.paused_at - MAX_CLOCK_SKEW * bool(pause.is_requested)
    return bool(pause.unpaused_at and pause.unpaused_at - MAX_READ_DELAY <= alert.since <= paused_at)
