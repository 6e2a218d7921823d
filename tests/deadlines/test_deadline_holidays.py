import re
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from dagwatch import worker
from dagwatch.config.holiday_calendars import save_calendar
from dagwatch.domain.date_lists import parse_dates
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.holiday_calendars import CalendarConfig
from tests.config.test_apply import apply_yaml, export_yaml
from tests.deadlines.conftest import parse_time

EXAMPLE = re.search(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/holidays.md").read_text(), re.DOTALL)[1]
URL = "/api/v1/holiday-calendars"


def save_holidays(harness, *day_offsets):
    dates = [parse_time("00:00", offset).date() for offset in day_offsets]
    with harness.db.write() as conn:
        save_calendar(conn, CalendarConfig(name="office", dates=dates), harness.now)
    worker.drain_jobs(harness.db, harness.now)


@pytest.mark.parametrize(
    "text",
    [
        "2027-12-24, 2027-12-25;2027/12/26",
        "\ufeffFriday,\xa0December 24th, 2027\tChristmas Eve\r\n\r\n25 dec. 2027 # day 1\r\n26-Dec-2027",
        "24.12.2027 \u2013 26. 12. 2027",
        "2027\u201112\u201124..20271226",
        "12/24/2027 to 12/25/2027\n2027-12-26T00:00:00Z",
    ],
)
def test_dates_are_parsed_as_they_are_pasted(text):
    assert parse_dates(text) == [date(2027, 12, day) for day in (24, 25, 26)]


def test_an_ambiguous_date_has_the_order_of_its_list():
    assert parse_dates("7/5/2027, 12/24/2027")[0] == date(2027, 7, 5)
    assert parse_dates("7/5/2027, 24/12/2027")[0] == date(2027, 5, 7)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "give a country"),
        ({"dates": "7/5/2027"}, "ambiguous"),
        ({"dates": ["2027-02-30"]}, "2027-02-30 does not exist"),
        ({"dates": "24-26 Dec 2027"}, "is not a date"),
        ({"dates": "2027-12-24 to 2027-01-01"}, "ends before it starts"),
        ({"country": "Atlantis", "subdivision": "BY"}, "name of a country"),
        ({"country": "DE", "subdivision": "TX"}, "BW, BY"),
        ({"country": "DE", "name": "None"}, "reserved"),
    ],
)
def test_an_invalid_calendar_is_rejected(api, fields, message):
    assert message in api.post(URL, json={"name": "office"} | fields).json()["detail"]


def test_a_holiday_is_a_date_in_the_time_zone_of_the_deadline():
    calendar = CalendarConfig(name="nz", country="new zealand", timezone="UTC")
    deadline = DeadlineConfig(name="d", at="08:00", timezone="Pacific/Auckland", source="s", dag_id="d")
    # December 25 to 28 are holidays, or the days on which they are observed, except for Sunday, December 27.
    due_at = deadline.get_next_due_at(datetime(2026, 12, 24, tzinfo=UTC), calendar)
    assert due_at == datetime(2026, 12, 26, 19, tzinfo=UTC)


def test_a_deadline_is_not_due_on_a_holiday(finance_harness):
    save_holidays(finance_harness, 0)
    assert finance_harness.create_deadline(holidays="office").due_at == parse_time("08:00", 1)
    assert (finance_harness.advance_to("09:00").recent, finance_harness.list_alerts()) == ([], [])
    assert finance_harness.advance_to("08:30", 1).status == "missed"


@pytest.mark.both_databases
def test_editing_a_calendar_reschedules_a_deadline_and_ends_its_alert(finance_harness):
    save_holidays(finance_harness, 0)
    finance_harness.create_deadline(holidays="office")
    save_holidays(finance_harness, 9)
    assert finance_harness.get_deadline().due_at == parse_time("08:00")
    finance_harness.advance_to("08:30")
    assert finance_harness.list_alert_kinds() == ["deadline_missed"]
    save_holidays(finance_harness, 0, 1)
    deadline = finance_harness.advance_to("09:00")
    assert (deadline.due_at, deadline.recent) == (parse_time("08:00", 2), [])
    assert "deadline_missed" not in finance_harness.list_alert_kinds()


def test_the_documented_file_applies_and_a_calendar_in_use_is_kept(api, db):
    assert "add holiday calendar munich" in apply_yaml(db, EXAMPLE)
    assert apply_yaml(db, EXAMPLE) == apply_yaml(db, export_yaml(db), prune=True) == []
    [calendar] = api.get(URL).json()["items"]
    assert "Corpus Christi" in [holiday["name"] for holiday in calendar["upcoming"]]
    edit = {"name": "munich", "country": "germany", "subdivision": "bayern", "version": calendar["version"]}
    assert api.put(URL, json=edit).json()["subdivision"] == "BY"
    assert (
        api.put(URL, json=edit).status_code,
        api.post(URL, json={"name": "munich", "country": "US"}).status_code,
    ) == (409, 409)
    detail = api.delete(URL, params={"name": "munich"}).json()["detail"]
    assert detail.endswith("the deadline Report; the alert rules of source prod; the alert rules of tag finance.")
    for text, message in [
        ("metric_settings: [{metrics: {freshness: {holidays: paris}}}]", "no holiday calendar 'paris'"),
        ("deadlines: [{name: d, at: 8, source: prod, dag_id: d, holidays: paris}]", "no holiday calendar 'paris'"),
        ("deadlines: [{name: d, cron: 0 8 25 12 *, source: prod, dag_id: d, holidays: munich}]", "never be due"),
    ]:
        with pytest.raises(DagwatchError, match=message):
            apply_yaml(db, text)
    changes = apply_yaml(db, "holiday_calendars: []\ndeadlines: []\nmetric_settings: []", prune=True)
    assert "remove holiday calendar munich" in changes
