import pytest

from dagwatch.alerts.store import load_alerts
from dagwatch.db.tables.alerts import alerts
from dagwatch.deadlines.store import remove_deadline
from dagwatch.domain import facts as f
from tests.deadlines.conftest import parse_time


@pytest.fixture
def harness(harness):
    """The DAG is paused, so its deadline has an at-risk alert."""
    harness.add_dag("finance", "0 6 * * *", {"load": 60}, is_paused=True)
    harness.plan_history("finance", "06:00")
    harness.create_deadline()
    return harness


def list_reasons(harness):
    with harness.db.read() as conn:
        ended_alerts = load_alerts(conn, alerts.c.subject == "Finance", alerts.c.cleared_at.is_not(None))
    return [
        alert.clear_reason.removeprefix("Deadline Finance ")
        for alert in sorted(ended_alerts, key=lambda alert: alert.id)
    ]


@pytest.mark.parametrize(
    ("run_at", "expected_reason"),
    [
        (parse_time("06:30"), "was met: it was ready 30 min early."),
        (parse_time("08:00"), "was missed: it was ready 1 h late."),
        (parse_time("06:00", 1), "was not met, and its next occurrence is ready."),
    ],
)
def test_a_delivery_ends_the_alert(harness, run_at, expected_reason):
    harness.plan_run("finance", run_at, run_type="manual")
    harness.send_facts(f.Dag(observed_at=parse_time("03:00").replace(microsecond=1), dag_id="finance", is_paused=False))
    for time_of_day, day_offset in (("08:00", 0), ("09:30", 0), ("07:30", 1)):
        harness.advance_to(time_of_day, day_offset)
        if harness.now > run_at.replace(hour=run_at.hour + 1):
            break
    assert list_reasons(harness) == ["was missed."] * (run_at >= parse_time("08:00")) + [expected_reason]


def test_a_better_forecast_ends_the_alert(harness):
    harness.advance_to("03:10")
    harness.send_facts(f.Dag(observed_at=harness.now, dag_id="finance", is_paused=False))
    harness.advance_to("03:30")
    assert list_reasons(harness) == ["is back on track."]


def test_an_edit_and_a_removal_end_the_alert(harness):
    harness.create_deadline("09:00")
    with harness.db.write() as conn:
        remove_deadline(conn, "Finance", harness.now)
    assert list_reasons(harness) == ["was edited.", "was removed."]
