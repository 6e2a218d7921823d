from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.connectors.airflow.cursor import NEVER, Cursor, DagCursor, rewind_cursor

HOUR = timedelta(hours=1)


@pytest.mark.parametrize("skew", [-8 * HOUR, 8 * HOUR, timedelta(days=70 * 365)])
def test_runs_are_stored_by_the_servers_clock_before_and_after_a_step(fake_airflow, run_sync, get_json, skew):
    for run_id, fake_airflow.clock_skew in (("skewed", skew), ("corrected", timedelta()), ("skewed_again", skew)):
        fake_airflow.add_run("sales", run_id, age=timedelta())
        run_sync()
        [run] = [run for run in get_json("runs") if run["run_id"] == run_id]
        assert abs(datetime.fromisoformat(run["ended_at"]) - datetime.now(UTC)) < timedelta(minutes=5)


def test_a_cursor_moves_back_with_airflows_clock():
    now = datetime(2026, 3, 1, tzinfo=UTC)
    dags = {"imported": DagCursor(reconciled_at=now + 6 * HOUR), "new": DagCursor()}
    cursor = rewind_cursor(Cursor(skew_s=8 * 3600, since=now + 7 * HOUR, dags=dags), 0, now)
    assert (cursor.since, [dag.reconciled_at for dag in cursor.dags.values()]) == (now - HOUR, [now - 2 * HOUR, NEVER])
