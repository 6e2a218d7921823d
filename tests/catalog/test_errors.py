import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from dagwatch import worker
from dagwatch.catalog.sources import add_source, get_source, remove_source
from dagwatch.db import text_search
from dagwatch.db.backup import create_backup, restore_backup
from dagwatch.db.tables.alerts import incident_events
from dagwatch.db.tables.catalog import dags, runs, tries
from dagwatch.db.tables.diagnoses import try_diagnoses
from dagwatch.db.tables.failed_tries import failed_tasks
from dagwatch.db.tables.sources import sources
from dagwatch.domain.facts import Run, Task, Try, TryDetail
from dagwatch.ingestion import writer
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.retention.runs import prune_runs
from tests.conftest import create_auth_headers, save_team

pytestmark = pytest.mark.both_databases

NOW = datetime.now(UTC).replace(microsecond=0)
REFUSED = "ConnectionError: connection to server at db-1, port 5432 failed: Connection refused (request id {})"
MISSING = 'UndefinedTable: relation "orders" does not exist'


@pytest.fixture(params=[1, text_search.SCAN_ROW_COUNT], ids=["index", "scan"])
def search_path(request, monkeypatch):
    monkeypatch.setattr(text_search, "SCAN_ROW_COUNT", request.param)


def build_failure(error, dag_id="etl", run_id="r", task_id="load", *, age=timedelta(), state="failed", try_number=1):
    run = {"observed_at": NOW, "dag_id": dag_id, "run_id": run_id}
    key = run | {"task_id": task_id, "try_number": try_number}
    times = {"started_at": NOW - age - timedelta(seconds=5), "ended_at": NOW - age}
    return [Run(**run, **times, state="failed"), Try(**key, **times, state=state), TryDetail(**key, error=error)]


def list_items(api, route, **params):
    items, cursor = [], None
    while True:
        response = api.get(f"/api/v1/{route}", params=params | ({"cursor": cursor} if cursor else {}))
        assert response.status_code == 200, response.text
        items += response.json()["items"]
        if not (cursor := response.json()["next"]):
            return items


@pytest.mark.usefixtures("search_path")
def test_search_matches_a_literal_substring_in_any_case(api, ingest_facts):
    errors = {
        "quotes": """ValueError: column "Price" isn't a number""",
        "percent": "ValueError: 100% of stage_rows were rejected",
        "wildcards": "ValueError: 100 of stageXrows were accepted",
        "german": "ValueError: Ungültige STRASSE in ÜBERSICHT",
        "japanese": "ValueError: 注文が見つかりません",
        "operators": r"ValueError: C:\data\* AND (a|b) & !c NEAR ^z",
        "newest": "KeyError: 'id'",
        "second newest": "KeyError: 'no'",
    }
    for index, (run_id, error) in enumerate(errors.items()):
        ingest_facts(*build_failure(error, run_id=run_id, age=timedelta(hours=0 if "newest" in run_id else index + 1)))
    for text, expected in {
        '"price" ISN\'T': ["quotes"],
        '"': ["quotes"],
        "%": ["percent"],
        "0% o": ["percent"],
        "e_r": ["percent"],
        "  100 of\n stage": ["wildcards"],
        "ü": ["german"],
        "u\u0308bersicht": ["german"],
        "Straße": ["german"],
        "注文": ["japanese"],
        "ん": ["japanese"],
        "\\": ["operators"],
        r"c:\DATA\* and (a|b) & !c near ^z": ["operators"],
        "z": ["operators"],
        "pted": ["wildcards"],
        "100": ["percent", "wildcards"],
        "rejected were": [],
        "q": [],
        "\0": [],
        "😀": [],
        "x" * 5000: [],
    }.items():
        assert [item["run_id"] for item in list_items(api, "errors", q=text, limit=1)] == expected, text
        assert [item["cause"] for item in list_items(api, "errors/causes", q=text, limit=1)] == [
            errors[run_id] for run_id in expected
        ], text


def test_cause_counts_retried_tries_and_links_to_incidents(api, ingest_facts):
    ingest_facts(
        *build_failure(REFUSED.format("aa11"), age=timedelta(days=2), state="up_for_retry", run_id="old"),
        *build_failure("OSError: only logged", age=timedelta(days=2), state="success", run_id="old", try_number=2),
        *build_failure(REFUSED.format("bb22"), age=timedelta(seconds=1)),
        *build_failure(REFUSED.format("cc33"), dag_id="billing"),
    )
    [cause] = list_items(api, "errors/causes")
    assert cause == api.get("/api/v1/errors/cause", params={"cause_key": cause["cause_key"]}).json()
    assert (cause["cause"], cause["category"], cause["try_count"]) == (REFUSED.format("cc33"), "connection", 3)
    assert [(dag["dag_id"], dag["try_count"]) for dag in cause["dags"]] == [("etl", 2), ("billing", 1)]
    assert datetime.fromisoformat(cause["first_seen_at"]) == NOW - timedelta(days=2)
    assert (len(cause["trend"]), sum(day["try_count"] for day in cause["trend"])) == (30, 3)
    # An earlier message finds the whole cause.
    assert list_items(api, "errors/causes", q="AA11") == [cause | {"cause": REFUSED.format("aa11")}]

    [incident] = list_items(api, "incidents")
    assert [
        (item["source"], item["dag_id"], item["run_id"], item["task_id"], item["incident_ids"])
        for item in list_items(api, "errors", cause_key=cause["cause_key"])
    ] == [
        ("prod", "billing", "r", "load", [incident["id"]]),
        ("prod", "etl", "r", "load", [incident["id"]]),
        ("prod", "etl", "old", "load", []),
    ]


def test_generic_error_is_one_cause_only_within_its_task(api, ingest_facts):
    for run_id, task_id in (("a", "load"), ("b", "load"), ("a", "clean")):
        ingest_facts(*build_failure("KeyError: 'id'", run_id=run_id, task_id=task_id))
    assert sorted(cause["try_count"] for cause in list_items(api, "errors/causes")) == [1, 2]


def test_tasks_and_notes_are_found(api, ingest_facts):
    ingest_facts(
        *build_failure(MISSING, task_id="Überweisung_laden"),
        *(Task(observed_at=NOW, dag_id="etl", task_id=task_id) for task_id in ("ÜberweisungXladen", "other")),
    )
    [incident] = list_items(api, "incidents")
    api.post(f"/api/v1/incidents/{incident['id']}/notes", json={"text": "Tabelle GELÖSCHT,\n100% restored"})

    def search_text(text):
        result = api.get("/api/v1/errors/search", params={"q": text}).json()
        tasks = [(task["task_id"], task["last_failed_at"] is not None) for task in result["tasks"]]
        return tasks, [note["incident_id"] for note in result["notes"]]

    assert search_text("überw") == ([("Überweisung_laden", True), ("ÜberweisungXladen", False)], [])
    assert search_text("G_L") == ([("Überweisung_laden", True)], [])
    assert search_text("gelöscht, 100%") == search_text("%") == ([], [incident["id"]])
    assert search_text("gelüscht") == search_text("does not exist") == ([], [])


@pytest.mark.usefixtures("search_path")
def test_team_sees_only_its_own_tries_tasks_and_notes(api, db, ingest_facts):
    ingest_facts(
        *build_failure(REFUSED.format("aa11"), dag_id="finance", age=timedelta(seconds=1)),
        *build_failure(MISSING, dag_id="finance_b"),
        *build_failure(REFUSED.format("marker"), dag_id="marker", task_id="load_marker"),
        *build_failure("KeyError: 'marker'", dag_id="marker_b"),
        Task(observed_at=NOW, dag_id="marker", task_id="load_other_marker"),
    )
    team_id = save_team(db, "finance")
    save_team(db, "empty")
    for incident in list_items(api, "incidents"):
        is_owned = {alert["dag_id"] for alert in incident["alerts"]} == {"finance_b"}
        api.post(f"/api/v1/incidents/{incident['id']}/notes", json={"text": "owned" if is_owned else "marker"})
        if len({alert["dag_id"] for alert in incident["alerts"]}) == 2:
            with db.write() as conn:
                note = {"incident_id": incident["id"], "at": NOW, "kind": "note"}
                conn.execute(incident_events.insert().values(**note, text="own part", team_ids=[team_id]))
                conn.execute(incident_events.insert().values(**note, text="marker", team_ids=[team_id + 1]))
    cause_keys = {cause["cause"]: cause["cause_key"] for cause in list_items(api, "errors/causes")}
    assert list_items(api, "errors", team="empty") == list_items(api, "errors/causes", team="empty") == []

    api.headers.update(create_auth_headers(db, "can_view_pipelines", team="finance"))
    assert [item["dag_id"] for item in list_items(api, "errors")] == ["finance_b", "finance"]
    assert list_items(api, "errors", q="marker") == list_items(api, "errors/causes", q="marker") == []
    assert list_items(api, "errors", dag_id="marker") == []
    assert list_items(api, "errors/dags") == ["finance", "finance_b"]
    cause = api.get("/api/v1/errors/cause", params={"cause_key": cause_keys[REFUSED.format("marker")]}).json()
    assert (cause["cause"], cause["try_count"], len(cause["dags"])) == (REFUSED.format("aa11"), 1, 1)
    assert api.get("/api/v1/errors/cause", params={"cause_key": cause_keys["KeyError: 'marker'"]}).status_code == 404
    matches = api.get("/api/v1/errors/search", params={"q": ""}).json()
    assert [task["dag_id"] for task in matches["tasks"]] == ["finance_b", "finance"]
    assert sorted(note["text"] for note in matches["notes"]) == ["own part", "owned"]


def test_invalid_parameters_are_rejected(api, source):
    for route, params, status, message in [
        ("errors", {"cursor": "9" * 19}, 400, "cursor"),
        ("errors/causes", {"cursor": "x"}, 400, "cursor"),
        ("errors", {"source": "absent"}, 404, "absent"),
        ("errors", {"category": "absent"}, 422, "category"),
        ("errors/cause", {"cause_key": "absent"}, 404, "absent"),
    ]:
        response = api.get(f"/api/v1/{route}", params=params)
        assert (response.status_code, message in response.text) == (status, True), response.text


def test_restored_database_is_searchable(db, app, create_database, ingest_facts, tmp_path, monkeypatch):
    monkeypatch.setattr(text_search, "SCAN_ROW_COUNT", 0)
    ingest_facts(*build_failure(MISSING))
    headers = create_auth_headers(db, "can_admin")
    create_backup(db, tmp_path / "backup")
    ingest_facts(*build_failure(MISSING, run_id="after the backup"))
    restore_backup(db, tmp_path / "backup", replace=True)
    with TestClient(app, headers=headers) as api:
        assert [item["run_id"] for item in list_items(api, "errors", q="orders")] == ["r"]


def generate_fact(rng):
    run_number = rng.randrange(4)
    run = {"observed_at": NOW - timedelta(seconds=rng.randrange(99)), "dag_id": rng.choice("abc")}
    run["run_id"] = f"r{run_number}"
    key = run | {"task_id": rng.choice(["load", "clean"]), "try_number": rng.choice([1, 1, 2])}
    ended_at = NOW - timedelta(days=run_number * 12, hours=rng.choice([0, 0, 30]))
    errors = [REFUSED.format(f"ab{rng.randrange(99)}"), MISSING, "KeyError: 'id'"]
    state = rng.choice(["failed", "failed", "failed", "up_for_retry", "success", "running"])
    return rng.choices(
        [
            Run(**run, state="failed", run_after=ended_at, ended_at=ended_at),
            Try(**key, state=state, ended_at=rng.choice([ended_at, ended_at, None])),
            TryDetail(**key, error=rng.choice([*errors, "Bash command failed"])),
            TryDetail(**key, log=f"starting\nERROR: {rng.choice(errors)}"),
        ],
        weights=[2, 5, 3, 1],
    )[0]


def scan_failed_tries(db):
    """Computes the expected items of /errors from the tries and their diagnoses."""
    query = (
        sa.select(tries, sources.c.name, dags.c.dag_id, runs.c.run_id, runs.c.sort_at, try_diagnoses.c.diagnosis)
        .select_from(tries.join(runs).join(dags).join(sources, sources.c.id == dags.c.source_id))
        .join(try_diagnoses, sa.and_(*(tries.c[column.name] == column for column in try_diagnoses.primary_key)))
    )
    with db.read() as conn:
        return {
            (row.name, row.dag_id, row.run_id, row.task_id, row.try_number): (
                row.diagnosis["cause"],
                row.ended_at or row.sort_at,
            )
            for row in conn.execute(query)
            if row.diagnosis["cause"]
            and (row.state in ("failed", "up_for_retry") or (row.state == "running" and not row.is_latest))
        }


def assert_lists_match_scan(api, db, rng):
    items = list_items(api, "errors")
    times = [datetime.fromisoformat(item["failed_at"]) for item in items]
    assert times == sorted(times, reverse=True)
    assert scan_failed_tries(db) == {
        tuple(item[name] for name in ("source", "dag_id", "run_id", "task_id", "try_number")): (item["cause"], time)
        for item, time in zip(items, times, strict=True)
    }
    with db.read() as conn:
        task_count = conn.scalar(sa.select(sa.func.count()).select_from(failed_tasks))
    assert list_items(api, "errors/dags") == sorted({item["dag_id"] for item in items})
    assert task_count == len({(item["source"], item["dag_id"], item["task_id"]) for item in items})

    items = [item | {"team": "other" if item["dag_id"] == "a" else "bc"} for item in items]
    for scope in ({}, {"source": "prod"}, {"dag_id": "a"}, {"source": "test", "dag_id": "b"}, {"team": "bc"}):
        items_by_cause = defaultdict(list)
        for item in items:
            if scope.items() <= item.items():
                items_by_cause[item["cause_key"]].append(item)
        causes = list_items(api, "errors/causes", **scope, limit=4)
        assert [cause["cause_key"] for cause in causes] == list(items_by_cause)
        for cause, cause_items in zip(causes, items_by_cause.values(), strict=True):
            dag_counts = Counter((item["source"], item["dag_id"]) for item in cause_items)
            day_counts = Counter(item["failed_at"][:10] for item in cause_items)
            assert (cause["cause"], cause["last_seen_at"]) == (cause_items[0]["cause"], cause_items[0]["failed_at"])
            assert (cause["try_count"], cause["first_seen_at"]) == (len(cause_items), cause_items[-1]["failed_at"])
            assert cause["dag_count"] == len(dag_counts)
            assert [dag["try_count"] for dag in cause["dags"]] == [count for _, count in dag_counts.most_common(3)]
            assert [day["try_count"] for day in cause["trend"]] == [day_counts[day["day"]] for day in cause["trend"]]

        filters = scope | rng.choice([{}, {"category": "connection"}, {"task_id": "load"}])
        text = rng.choice(["", "b", "7", "b1", "refused", "'id'", "does not exist"])
        expected = [item for item in items if filters.items() <= item.items() and text in item["cause"].lower()]
        actual = list_items(api, "errors", **filters, q=text, limit=9)
        assert [item | {"team": ""} for item in actual] == [item | {"team": ""} for item in expected]


@pytest.mark.parametrize("seed", range(2))
def test_rollups_equal_a_scan_after_any_sequence_of_changes(api, db, source, seed, monkeypatch):
    monkeypatch.setattr(text_search, "SCAN_ROW_COUNT", 3)
    rng, facts = random.Random(seed), []
    with db.write() as conn:
        add_source(conn, "test", NOW)
    save_team(db, "bc", match={"dags": ["b", "c"]})
    for action in [*["ingest"] * 4, "prune", "ingest", "remove source", "ingest"]:
        if action == "ingest":
            for name in rng.sample(["prod", "test"] * 2, 4):
                facts += [generate_fact(rng) for _ in range(15)]
                with db.write() as conn:
                    batch = facts[-15:] + rng.sample(facts, 5)
                    writer.ingest_facts(conn, [PreparedFacts(get_source(conn, name), "plugin", batch)], NOW)
                worker.drain_jobs(db, NOW)
        elif action == "prune":
            count_before = len(scan_failed_tries(db))
            with db.read() as conn:
                dag_pks = conn.scalars(sa.select(dags.c.id)).all()
            for dag_pk in dag_pks:
                prune_runs(db, dag_pk, NOW - timedelta(days=5), NOW)
            assert len(scan_failed_tries(db)) < count_before
        else:
            with db.write() as conn:
                remove_source(conn, get_source(conn, "test"), NOW)
                add_source(conn, "test", NOW)
        assert_lists_match_scan(api, db, rng)
