"""Baselines, hostnames and long logs, from facts to the causes that the API returns."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest
import sqlalchemy as sa

from dagwatch.db.tables.baselines import log_baselines
from dagwatch.domain.diagnosis import diagnose
from dagwatch.domain.facts import MAX_BASELINE_DIGESTS, FileImportError, ImportErrors, Run, Try, TryDetail
from dagwatch.ingestion import try_details
from tests.domain.diagnosis.log_builders import BASH_WRAPPER, build_log, build_text_record

CAUSE = "The export is missing 3 partitions"
NOISE = "ERROR: could not connect to http://etl:{}@metrics:8125/ after {} ms: Connection refused"
FAILED_LOG = build_log(f"{CAUSE}\n{NOISE.format('hunter2-old', 12)}")
SUCCESSFUL_LOG = build_text_record(NOISE.format("hunter2-new", 340))
HEARTBEAT_ERROR = "Task did not emit heartbeat within time limit (300 seconds) and will be terminated."
KILLED_LOG = build_text_record("Task exited with return code -9")


def build_key(dag_id="sales", run_id="r1", map_index=-1):
    key = {"dag_id": dag_id, "run_id": run_id, "task_id": "load", "map_index": map_index, "try_number": 1}
    return key | {"observed_at": datetime.now(UTC)}


def build_failure(key, **detail_fields):
    times = {"started_at": key["observed_at"] - timedelta(minutes=1), "ended_at": key["observed_at"]}
    run = Run(**{name: key[name] for name in ("dag_id", "run_id", "observed_at")}, state="failed", **times)
    return [Try(**key, state="failed", **times), run, TryDetail(**key, **detail_fields)]


def fetch_json(api, path, run_id="r1", **params):
    return api.get(f"/api/v1/{path}", params={"source": "prod", "dag_id": "sales", "run_id": run_id} | params).json()


def list_causes(api, run_id="r1"):
    return [item["cause"] for item in fetch_json(api, "task-instances", run_id)["items"]]


@pytest.mark.both_databases
def test_one_baseline_applies_to_every_map_index_in_any_order(db, api, ingest_facts):
    for order in permutations(range(3)):
        dag_id = f"sales_{order}"
        first_key, second_key = (build_key(dag_id, map_index=index) for index in (0, 1))
        batches = [
            build_failure(first_key, log=FAILED_LOG),
            build_failure(second_key, log=FAILED_LOG),
            [TryDetail(**first_key, baseline_log=SUCCESSFUL_LOG)],
        ]
        for index in order:
            ingest_facts(*batches[index])
        assert [item["cause"] for item in fetch_json(api, "task-instances", dag_id=dag_id)["items"]] == [CAUSE] * 2
    assert {item["cause"] for item in api.get("/api/v1/incidents?status=open").json()["items"]} == {CAUSE}


def test_the_next_failure_uses_the_stored_baseline(api, ingest_facts):
    ingest_facts(*build_failure(build_key(), log=FAILED_LOG))
    assert "metrics" in list_causes(api)[0]
    ingest_facts(TryDetail(**build_key(), baseline_log=SUCCESSFUL_LOG))
    ingest_facts(*build_failure(build_key(run_id="r2"), log=FAILED_LOG))
    assert list_causes(api, "r2") == [CAUSE]
    log = fetch_json(api, "log", "r2", task_id="load", try_number=1)
    assert log["text"].split("\n")[log["cause_line"] - 1].endswith(CAUSE)
    assert log["cause_line"] in log["excerpt_lines"]


def test_the_log_of_a_failure_that_was_marked_successful_is_no_baseline(api, ingest_facts):
    log = build_log("psql: error: db:5432 refused")
    ingest_facts(*build_failure(build_key(), log=log, baseline_log=log))
    assert list_causes(api) == ["psql: error: db:5432 refused"]


def test_a_long_baseline_is_bounded_and_keeps_its_errors(db, api, ingest_facts):
    names = ("".join(letters) for letters in permutations("ghijklm"))
    baseline_log = SUCCESSFUL_LOG + "".join(build_text_record(f"Copied {name}") for name in names)
    ingest_facts(*build_failure(build_key(), log=FAILED_LOG, baseline_log=baseline_log))
    assert list_causes(api) == [CAUSE]
    with db.read() as conn:
        assert len(conn.scalar(sa.select(log_baselines.c.digests))) == MAX_BASELINE_DIGESTS


def test_a_try_that_is_marked_successful_has_no_cause(api, ingest_facts):
    ingest_facts(*build_failure(build_key(), log=FAILED_LOG))
    ingest_facts(Try(**build_key(), state="success"))
    assert list_causes(api) == [None]
    assert fetch_json(api, "log", task_id="load", try_number=1)["excerpt_lines"] == []


@pytest.mark.parametrize(
    ("detail_fields", "expected_count"),
    [
        ({"error": HEARTBEAT_ERROR}, 2),
        ({"error": HEARTBEAT_ERROR, "log": build_text_record("ERROR: metrics:8125 refused")}, 2),
        # Airflow 2 also reports a missed heartbeat when only the task's process was killed.
        ({"error": HEARTBEAT_ERROR, "log": KILLED_LOG}, 3),
        ({"log": KILLED_LOG}, 3),
        ({}, 3),
        ({"log": build_log("cp: error writing '/tmp/a': No space left on device")}, 2),
        ({"error": "OSError: [Errno 122] Disk quota exceeded"}, 2),
        ({"log": build_log("curl: (7) Failed to connect to localhost port 8080: Connection refused")}, 2),
        ({"error": 'DiskFull: could not extend file "base/16384/2619": No space left on device'}, 1),
        ({"log": build_log("curl: (7) Failed to connect to crm port 8080: Connection refused")}, 1),
    ],
)
def test_a_workers_own_fault_groups_only_its_tasks(api, ingest_facts, detail_fields, expected_count):
    for dag_id, hostname in (("a", "worker-1"), ("b", "worker-1"), ("c", "worker-2")):
        ingest_facts(*build_failure(build_key(dag_id), **detail_fields))
        ingest_facts(TryDetail(**build_key(dag_id), hostname=hostname))
    assert len(api.get("/api/v1/incidents?status=open").json()["items"]) == expected_count


def test_the_output_of_a_lost_task_does_not_replace_the_schedulers_report(api, ingest_facts):
    ingest_facts(*build_failure(build_key(), is_hint=True, error=HEARTBEAT_ERROR, hostname="worker-1"))
    ingest_facts(TryDetail(**build_key(), is_hint=True, log=build_text_record("ERROR: metrics:8125 refused")))
    [incident] = api.get("/api/v1/incidents?status=open").json()["items"]
    assert incident["title"].startswith("Worker worker-1 was lost")


def test_a_log_over_the_size_limit_keeps_its_cause(api, ingest_facts, monkeypatch):
    monkeypatch.setattr(try_details, "MAX_LOG_CHARS", 20_000)
    ingest_facts(
        *build_failure(build_key(), log=build_log("psql: error: db:5432 refused\n" + "Removed a file\n" * 900))
    )
    assert list_causes(api) == ["psql: error: db:5432 refused"]
    assert len(fetch_json(api, "log", task_id="load", try_number=1)["text"]) < 20_000


def test_an_error_over_the_size_limit_keeps_its_cause(api, ingest_facts):
    frames = "\tat org.apache.spark.scheduler.DAGScheduler.runJob(DAGScheduler.scala:952)\n" * 300
    wrapper = "Py4JJavaError: An error occurred while calling o41.save."
    error = f"{wrapper}\n: org.apache.spark.SparkException: Job aborted.\n{frames}"
    error += f"Caused by: java.net.UnknownHostException: crm\n{frames}"
    ingest_facts(*build_failure(build_key(), error=error))
    [task_try] = fetch_json(api, "task-instances")["items"]
    assert task_try["cause"] == "UnknownHostException: crm"
    assert task_try["error"].startswith(wrapper)


def test_no_log_is_analyzed_inside_a_write_transaction(db, ingest_facts, monkeypatch):
    open_transactions, transaction_counts = [], []
    write, parse_lines = db.write, diagnose.parse_lines

    @contextmanager
    def track_write(*args, **options):
        with write(*args, **options) as conn:
            open_transactions.append(conn)
            yield conn
            open_transactions.pop()

    def track_parse(*args, **options):
        transaction_counts.append(len(open_transactions))
        return parse_lines(*args, **options)

    facts = build_failure(build_key(), error=BASH_WRAPPER, log=FAILED_LOG, baseline_log=SUCCESSFUL_LOG)
    monkeypatch.setattr(db, "write", track_write)
    monkeypatch.setattr(diagnose, "parse_lines", track_parse)
    ingest_facts(*facts, ImportErrors(observed_at=datetime.now(UTC), files=[FileImportError("/a.py", "KeyError: 1")]))
    assert set(transaction_counts) == {0}
