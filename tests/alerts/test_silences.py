from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dagwatch.alerts.model import ALERT_KINDS, INFO_KINDS
from dagwatch.alerts.silences import SilenceConfig, add_silence
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.maintenance_windows import Window
from tests.config.test_apply import apply_yaml, export_yaml
from tests.conftest import create_auth_headers

NOW = datetime.now(UTC)
TOMORROW = (NOW + timedelta(days=1)).isoformat()
EXAMPLE = """
silences:
  - name: warehouse maintenance
    match: {tags: [finance]}
    window: {days: [sat], start: 22:00, end: 04:00}
    timezone: Europe/Berlin
  - {name: first Sunday, match: {dags: erp_*}, window: {days: sun, days_of_month: "1,2,3,4,5,6,7", start: 6, end: 9}}
"""


def list_silences(api, **params):
    return api.get("/api/v1/silences", params=params).json()["items"]


@pytest.mark.parametrize(
    ("window", "at", "expected_start", "expected_end"),
    [
        # Berlin is at UTC+1, and at UTC+2 from 2026-03-29 01:00 UTC to 2026-10-25 01:00 UTC.
        ({"days": "Saturday", "start": "10pm", "end": "4:00"}, "03-08 02:59", "03-07 21:00", "03-08 03:00"),
        ({"days": "sat", "start": "22:00", "end": "04:00"}, "03-08 03:00", "03-14 21:00", "03-15 03:00"),
        ({"start": "22:00", "end": "04:00"}, "03-28 12:00", "03-28 21:00", "03-29 02:00"),
        ({"start": "22:00", "end": "04:00"}, "10-24 12:00", "10-24 20:00", "10-25 03:00"),
        ({"start": "02:30", "end": "04:00"}, "03-28 12:00", "03-29 01:00", "03-29 02:00"),
        ({"start": "02:00", "end": "02:45"}, "03-28 12:00", "03-29 01:00", "03-29 01:45"),
        ({"start": "02:00", "end": "02:45"}, "10-24 12:00", "10-25 00:00", "10-25 01:45"),
        ({"days": "weekends", "start": "00:00", "end": "24:00"}, "03-07 12:00", "03-06 23:00", "03-08 23:00"),
        ({"days": "fri-mon", "start": "08:00", "end": "09:00"}, "03-08 12:00", "03-09 07:00", "03-09 08:00"),
        ({"days_of_month": -1, "start": "08:00", "end": "09:00"}, "02-02 12:00", "02-28 07:00", "02-28 08:00"),
    ],
)
def test_a_window_follows_the_local_clock(window, at, expected_start, expected_end):
    at, *expected = (datetime.fromisoformat(f"2026-{text}Z") for text in (at, expected_start, expected_end))
    assert list(Window(**window).find_period(ZoneInfo("Europe/Berlin"), at)) == expected


@pytest.mark.parametrize(
    "schedule",
    [
        {"window": {"start": "16:00", "end": "17:00"}, "timezone": "asia/tokyo"},
        {"starts_at": "2026-03-02 08:00", "ends_at": "2026-03-02 09:00", "timezone": "Europe/Berlin"},
    ],
)
def test_an_alert_is_sent_before_a_period_and_deferred_to_its_end_during_it(harness, schedule):
    harness.save_channel()
    config = SilenceConfig(match={"dags": ["orders*"]}, **schedule)
    harness.call_in_transaction(add_silence, UNRESTRICTED, config.match, config, "kim")
    harness.raise_alerts(harness.make_failure_alerts("orders", "KeyError: 'id'"))
    harness.advance_clock(minutes=5)
    assert harness.list_events() == ["opened"]
    harness.advance_clock(minutes=56)
    harness.raise_alerts(harness.make_failure_alerts("orders_eu", "MemoryError: out of memory"))
    harness.advance_clock(minutes=58)
    assert harness.list_events() == ["opened"]
    assert "08:00" in harness.get_notifications()["team"].reason
    harness.advance_clock(minutes=1)
    assert harness.list_events() == ["opened", "opened"]


@pytest.mark.parametrize(
    "match",
    [
        {},
        {"dags": ["etl", "*"]},
        {"tasks": "?*", "tags": "**"},
        {"sources": ["PR*"]},
        {"kinds": sorted(set(ALERT_KINDS) - INFO_KINDS)},
    ],
)
def test_a_silence_of_everything_needs_an_administrator_and_a_comment(api, db, ingest_facts, match):
    ingest_facts()
    body, headers = {"match": match, "ends_at": TOMORROW}, create_auth_headers(db, "can_run_pipelines")
    assert api.post("/api/v1/silences", json=body | {"comment": "Upgrade"}, headers=headers).status_code == 403
    assert "needs a comment" in api.post("/api/v1/silences", json=body | {"comment": " "}).json()["detail"]
    assert list_silences(api) == []
    assert api.post("/api/v1/silences", json=body | {"comment": "Upgrade"}).json()["status"] == "active"
    assert api.post("/api/v1/silences", json=body | {"match": match | {"owners": "kim"}}, headers=headers).is_success


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "give `ends_at`"),
        ({"ends_at": "2999-01-01T00:00:00"}, "UTC offset"),
        ({"ends_at": "2999-01-01T00:00:00Z"}, "within a year"),
        ({"ends_at": "0001-01-01T00:00:00+05:00"}, "out of range"),
        ({"starts_at": TOMORROW, "ends_at": TOMORROW}, "later than"),
        ({"window": {"start": "08:00", "end": "08:00"}}, "never ends"),
        ({"window": {"start": "08:00", "end": "09:00", "days": []}}, "at least one day"),
        ({"window": {"start": "08:00", "end": "09:00"}, "timezone": "Berlin"}, "time zone"),
    ],
)
def test_an_invalid_schedule_is_rejected(api, fields, message):
    assert message in api.post("/api/v1/silences", json={"match": {"dags": "etl"}} | fields).json()["detail"]


@pytest.mark.both_databases
def test_a_file_manages_only_named_silences_and_ended_ones_stay_listed(api, db):
    unnamed_id = api.post("/api/v1/silences", json={"match": {"dags": "etl"}, "ends_at": TOMORROW}).json()["id"]
    text = EXAMPLE + "  - {name: expired, match: {dags: a}, ends_at: 2020-01-01 08:00, timezone: Asia/Tokyo}\n"
    assert len(apply_yaml(db, text)) == 3
    assert apply_yaml(db, text) == apply_yaml(db, export_yaml(db), prune=True) == []
    assert apply_yaml(db, text.replace("22:00", "23:00")) == ["change silence warehouse maintenance: window"]
    duplicate = {"name": "warehouse maintenance", "match": {"dags": "etl"}, "ends_at": TOMORROW}
    assert api.post("/api/v1/silences", json=duplicate).status_code == 409
    with pytest.raises(DagwatchError, match=r"silences\[0\].comment: a silence that matches every alert"):
        apply_yaml(db, f"silences: [{{name: all, match: {{}}, ends_at: '{TOMORROW}'}}]")
    assert len(apply_yaml(db, "silences: []", prune=True)) == 3
    assert [item["id"] for item in list_silences(api)] == [unnamed_id]
    assert [api.delete(f"/api/v1/silences/{unnamed_id}").status_code for _ in range(2)] == [204, 404]
    ended = list_silences(api, status="ended")
    assert (len(ended), ended[0]["id"], ended[0]["status"], list_silences(api)) == (5, unnamed_id, "ended", [])
    assert ended[0]["ended_by"] == ended[0]["created_by"]
