from datetime import UTC, datetime

import pytest

from dagwatch.connectors.airflow import translate
from dagwatch.connectors.airflow.logs import LogTail
from dagwatch.connectors.airflow.rendered_fields import extract_task_lineage
from dagwatch.connectors.airflow.timezones import extract_timezone_names, infer_timezone
from dagwatch.domain.diagnosis import extract_log_error
from dagwatch.domain.facts import CrossDagDependency, Dag

OBSERVED_AT = datetime(2026, 7, 1, tzinfo=UTC)
LOG_PREFIX = "[2026-07-01T00:00:00.000+0000] {a.py:1}"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n'


def build_instance_row(state, try_number, **fields):
    key = {"dag_id": "d", "dag_run_id": "r", "task_id": "t", "map_index": -1}
    timestamps = {"start_date": OBSERVED_AT.isoformat(), "end_date": OBSERVED_AT.isoformat()}
    return key | timestamps | {"state": state, "try_number": try_number} | fields


@pytest.mark.parametrize(
    ("version", "state", "airflow_try_number", "expected_try_number"),
    [
        ((2, 9), "queued", 0, 1),
        ((2, 9), "scheduled", 1, 2),
        ((2, 9), "deferred", 0, 1),
        ((2, 9), "up_for_reschedule", 1, 2),
        ((2, 9), "running", 1, 1),
        ((2, 9), "up_for_retry", 1, 1),
        ((2, 10), "queued", 1, 1),
        ((2, 10), "deferred", 1, 1),
    ],
)
def test_try_numbers_are_consistent_across_airflow_versions(version, state, airflow_try_number, expected_try_number):
    [fact] = translate.parse_tries(build_instance_row(state, airflow_try_number), [], version, OBSERVED_AT)
    assert fact.try_number == expected_try_number


def test_a_queued_retry_does_not_inherit_the_timestamps_of_the_previous_try():
    [fact] = translate.parse_tries(build_instance_row("queued", 2), [], (2, 11), OBSERVED_AT)
    assert (fact.started_at, fact.ended_at) == (None, None)


@pytest.mark.parametrize(
    ("log", "expected_error"),
    [
        (f"{LOG_PREFIX} INFO - fine\n", None),
        (
            f"{LOG_PREFIX} ERROR - Task failed\n{TRACEBACK}a.b.Boom: one\ntwo\n{LOG_PREFIX} INFO - end\n",
            "Boom: one\ntwo",
        ),
        (f"{TRACEBACK}KeyError: 'x'\n\nDuring handling:\n\n{TRACEBACK}ValueError: last\n", "ValueError: last"),
        (
            f"{LOG_PREFIX} ERROR - Task failed with exception\n{TRACEBACK}Boom: task\n"
            f"{LOG_PREFIX} ERROR - Error in callback\n{TRACEBACK}Boom: callback\n",
            "Boom: task",
        ),
        (f"{LOG_PREFIX} INFO - Task exited with return code -9\n", "Task exited with return code -9"),
        (f"{LOG_PREFIX} CRITICAL - Likely out of memory\n{LOG_PREFIX} INFO - end\n", "Likely out of memory"),
    ],
)
def test_the_error_that_ended_the_task_is_extracted(log, expected_error):
    assert extract_log_error(log) == expected_error


@pytest.mark.parametrize(
    ("cron", "next_run_time", "start_date", "source_code", "expected_zone"),
    [
        ("30 2 * * *", "02:30", "2024-01-01T00:00Z", 'other = "Europe/Berlin"', "UTC"),
        ("30 2 * * *", "00:30", "2024-01-01T07:00Z", "'Asia/Tokyo', 'Europe/Berlin', 'Not/Real'", "Europe/Berlin"),
        ("0 9-17 * * *", "12:00", "2023-12-31T23:00Z", '"Europe/Berlin"', "Europe/Berlin"),
        ("0 9-17 * * *", "12:00", "2024-01-01T00:00Z", '"Europe/Berlin"', "UTC"),
        ("0 8 * * *", "02:30", None, "", "+05:30"),
        ("0 8 * * *", "12:00", "2024-01-01T05:00Z", "", "-04:00"),
        (None, "12:00", "2024-01-01T05:00Z", '"America/New_York"', "America/New_York"),
    ],
)
def test_the_time_zone_is_inferred_when_airflow_reports_its_default(
    cron, next_run_time, start_date, source_code, expected_zone
):
    dag = Dag(
        observed_at=OBSERVED_AT,
        dag_id="d",
        schedule=cron,
        next_run_at=datetime.fromisoformat(f"2026-07-01T{next_run_time}Z"),
    )
    assert (
        infer_timezone(dag, {"timezone": "UTC", "start_date": start_date}, extract_timezone_names(source_code))
        == expected_zone
    )


def test_a_log_with_only_airflow_notices_is_missing():
    notices = "host\n" + "*** Could not read served logs " * 50 + "\n"
    assert LogTail(notices, False, False).is_missing
    assert not LogTail(f"{notices}{LOG_PREFIX} INFO - Started\n", False, False).is_missing


def test_sensors_and_sql_are_read_from_rendered_fields_unless_truncated():
    def extract_lineage(**fields):
        row = build_instance_row("success", 1, rendered_fields=fields, operator="PostgresOperator")
        return extract_task_lineage(row, translate.parse_tries(row, [], (2, 11), OBSERVED_AT)[0], lambda conn_id: {})

    sensor_lineage = extract_lineage(external_dag_id="up", external_task_ids="['a', 'b']")
    assert sensor_lineage.links == [CrossDagDependency("sensor", "up", "a"), CrossDagDependency("sensor", "up", "b")]
    assert [(query.sql, query.conn_type) for query in extract_lineage(sql=["a", "b"]).queries] == [
        ("a", "postgres"),
        ("b", "postgres"),
    ]
    assert (
        extract_lineage(sql="Truncated. You can change this behaviour in [core]max_templated_field_length. 'insert")
        is None
    )
