"""Records a DAG's pauses and schedule changes, so that a replay can apply the state that each run had."""

from ast import literal_eval
from collections.abc import Iterable
from datetime import timedelta

import sqlalchemy as sa

from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.health import past_schedules
from dagwatch.domain.anomaly.backtest import SchedulePeriod
from dagwatch.domain.schedules import parse_schedule
from dagwatch.health.context import EvaluationContext
from dagwatch.health.history import DagHistory

# An unpaused DAG can start a run this long before a sync observes the change.
OBSERVATION_DELAY = timedelta(minutes=2)


def record_schedule_changes(conn: sa.Connection, contexts: Iterable[EvaluationContext]) -> None:
    rows = [
        {"dag_pk": context.dag.id, "ended_at": context.changed_at, "schedule_key": context.dag.schedule_key}
        for context in contexts
        if context.changed_at != context.dag.changed_at
    ]
    upsert_rows(conn, past_schedules, rows, update_columns=())


def load_schedule_periods(history: DagHistory) -> list[SchedulePeriod]:
    """Return the DAG's periods, oldest first. The last is the current one."""
    dag = history.dag
    periods = [SchedulePeriod(history.schedule, dag.is_paused)]
    if dag.changed_at is None:
        return periods
    query = sa.select(*past_schedules.c["ended_at", "schedule_key"]).filter_by(dag_pk=dag.id)
    for ended_at, schedule_key in history.conn.execute(query.order_by(past_schedules.c.ended_at.desc())).all():
        if schedule_key:
            _, is_paused, *definition = literal_eval(schedule_key)
            if definition == [dag.schedule, dag.interval_s, dag.timezone]:
                schedule = history.schedule
            else:
                # A cron expression without its time zone cannot be verified against Airflow's run times any more.
                schedule = parse_schedule(*definition) if any(definition[1:]) else None
            periods.append(SchedulePeriod(schedule, is_paused, ended_at.timestamp()))
        else:
            # The earlier state is unknown, so the gap between runs that contains the change counts as a pause.
            schedule = periods[-1].schedule
            periods.append(SchedulePeriod(schedule, True, ended_at.timestamp()))
            for started_at, _ in history.load_starts(1, end=(ended_at - OBSERVATION_DELAY).timestamp()):
                periods.append(SchedulePeriod(schedule, False, min(started_at, ended_at.timestamp())))
    return periods[::-1]
