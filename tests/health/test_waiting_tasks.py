"""The durations of tasks that wait: rescheduled sensors, deferred tasks and mapped tasks in a pool."""

from datetime import timedelta
from itertools import permutations

import pytest
import sqlalchemy as sa

from dagwatch.catalog.grid import load_run_tasks
from dagwatch.db.tables.catalog import runs
from dagwatch.db.tables.health import run_results
from dagwatch.domain import facts as f
from tests.health.conftest import START_TIME


def make_time(seconds):
    return START_TIME + timedelta(seconds=seconds)


def make_try(observed_s, state, start_s, end_s=None, run_id="run", **fields):
    times = {"queued_at": (start_s or observed_s) - 1, "started_at": start_s, "ended_at": end_s}
    fields = {name: value and make_time(value) for name, value in times.items()} | {"try_number": 1} | fields
    return f.Try(observed_at=make_time(observed_s), dag_id="etl", run_id=run_id, task_id="load", state=state, **fields)


def load_durations(harness):
    with harness.db.read() as conn:
        return conn.execute(sa.select(*run_results.c["duration_s", "queued_s"]).filter_by(task_id="load")).all()


def load_run_task(harness):
    with harness.db.read() as conn:
        [task] = load_run_tasks(conn, conn.scalar(sa.select(runs.c.id)))
    return task


@pytest.mark.parametrize("state", ["up_for_reschedule", "deferred"])
def test_suspended_try_lasts_from_its_first_start_in_any_order(harness, state):
    harness.now = make_time(100)
    observations = [(5, state, 2, 3), (39, "queued", None), (45, state, 42, 43), (90, "success", 84, 85)]
    for index, ordered in enumerate(permutations(observations)):
        for observation in (*ordered, ordered[0]):
            harness.ingest_facts(make_try(*observation, run_id=str(index)))
    assert load_durations(harness) == [(83, 1)] * 24


def test_reported_first_start_survives_a_later_report_without_it(harness):
    harness.now = make_time(100)
    harness.ingest_facts(make_try(90, "success", 84, 85, first_started_at=make_time(2)))
    harness.ingest_facts(make_try(95, "success", 84, 85), method="pull")
    assert load_run_task(harness).duration_ms == 83_000


def test_recreated_run_does_not_inherit_the_first_start(harness):
    harness.now = make_time(1000)
    harness.ingest_facts(make_try(5, "up_for_reschedule", 2, 3), make_try(90, "success", 84, 85))
    for observation in [(505, "up_for_reschedule", 502, 503), (515, "up_for_reschedule", 512, 513)]:
        harness.ingest_facts(make_try(*observation))
    harness.ingest_facts(make_try(530, "success", 521, 522))
    assert load_durations(harness) == [(20, 1)]


def test_rescheduled_sensor_is_overdue_in_every_state_of_its_wait(harness):
    harness.save_settings({"execution_time": {"max_s": 60}})
    run = f.Run(observed_at=START_TIME, dag_id="etl", run_id="run", state="running", started_at=START_TIME)
    harness.send_heartbeat(run, make_try(5, "up_for_reschedule", 2, 3), seconds=70)
    for state, start_s in [("scheduled", None), ("queued", None), ("running", 72), ("up_for_reschedule", 72)]:
        assert harness.list_alert_kinds() == ["overrun"]
        harness.send_heartbeat(make_try((harness.now - START_TIME).seconds + 1, state, start_s), seconds=1)
    assert harness.list_alert_kinds() == ["overrun"]


def test_time_between_map_indexes_is_not_part_of_the_duration(harness):
    harness.now = make_time(200)
    spans = [(10, 20), (15, 25), (60, 70), (100, 105)]
    harness.ingest_facts(*(make_try(150, "success", *span, map_index=index) for index, span in enumerate(spans)))
    task = load_run_task(harness)
    assert (task.duration_ms, task.idle_ms) == (30_000, 65_000)
    assert [(span.started_at, span.ended_at) for span in task.idle_spans] == [
        (make_time(25), make_time(60)),
        (make_time(70), make_time(100)),
    ]
    assert load_durations(harness) == [(10, 1)]
