"""Calls every route as the administrator of one team. Everything of the other team has MARKER in its name."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from dagwatch import worker
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.schema import metadata
from dagwatch.domain import facts as f
from dagwatch.lineage.node_keys import TaskKey, get_node_id
from tests.conftest import create_auth_headers, save_team
from tests.teams.route_requests import iter_requests

MARKER = "xmarker"
MARKED_WORD = re.compile(rf"\w*{MARKER}\w*")
NAMESPACE = "postgres://db:5432"
SHARED_ERROR = 'OperationalError: connection to server at "db" (10.0.0.4), port 5432 failed: Connection refused'
# A team's administrator changes none of these.
GLOBAL_TABLES = ["users", "groups", "tokens", "sources", "routes", "team_members", "team_dags", "lineage_aliases"]


def make_table(name):
    return f.DatasetName(NAMESPACE, f"shop.public.{name}")


def make_dag_facts(now, dag_id, error, inlets=(), outlets=(), file_name=None):
    """A DAG with a successful run, then a change to its file, and then a failed run. All names start with `dag_id`."""
    task_id, fileloc = f"{dag_id}_task", f"/dags/{file_name or dag_id}.py"
    labels = {"tags": [f"{dag_id}_tag"], "owners": [f"{dag_id}_owner"], "description": f"{dag_id}_description"}
    facts = [
        f.Dag(observed_at=now, dag_id=dag_id, is_active=True, is_paused=False, fileloc=fileloc, **labels),
        f.Task(observed_at=now, dag_id=dag_id, task_id=task_id, inlets=list(inlets), outlets=list(outlets)),
    ]
    for state, age in (("success", timedelta(hours=2)), ("failed", timedelta(minutes=5)), ("running", timedelta())):
        start, key = now - age, {"observed_at": now, "dag_id": dag_id, "run_id": f"{dag_id}_{state}"}
        times = {"started_at": start, "ended_at": start + timedelta(minutes=1) if age else None}
        facts += [
            f.SourceCode(observed_at=start - timedelta(minutes=1), fileloc=fileloc, text=f"{dag_id}_code_{state} = 1"),
            f.Run(**key, state=state, run_after=start, conf={"x": f"{dag_id}_conf"}, **times),
            f.Try(**key, task_id=task_id, try_number=1, state=state, **times),
        ]
    key = {"observed_at": now, "dag_id": dag_id, "run_id": f"{dag_id}_failed", "task_id": task_id, "try_number": 1}
    return [*facts, f.TryDetail(**key, error=f"{error}\n{dag_id}_error", log=f"{dag_id}_log\n{error}")]


@pytest.fixture
def teams(db, api, ingest_facts):
    """Return each team's headers. They share an incident, a table and a file, and the rival has its own of each."""
    now = datetime.now(UTC)
    save_team(db, "own")
    save_team(db, "rival", match={"dags": f"{MARKER}*"})
    headers = {team: create_auth_headers(db, "can_admin", team=team) for team in ("own", "rival")}
    ingest_facts(
        *make_dag_facts(now, "own", SHARED_ERROR, inlets=[make_table("shared")], outlets=[make_table("own")]),
        *make_dag_facts(now, MARKER, SHARED_ERROR, [make_table(f"{MARKER}_in")], [make_table("shared")]),
        *make_dag_facts(
            now, f"{MARKER}_late", f"KeyError: '{MARKER}_key'", [make_table("own")], [make_table(f"{MARKER}_out")]
        ),
        *make_dag_facts(now, f"{MARKER}_alone", f"ValueError: {MARKER}_value"),
        f.Dag(observed_at=now, dag_id="own_neighbor", is_active=True, fileloc="/dags/both.py"),
        *make_dag_facts(now, f"{MARKER}_neighbor", f"TypeError: {MARKER}_type", file_name="both"),
        f.ImportErrors(
            observed_at=now,
            files=[f.FileImportError(name, f"NameError: {MARKER}_name") for name in ("both.py", f"{MARKER}.py")],
        ),
    )
    ends_at = (now + timedelta(hours=1)).isoformat()
    for team, name in (("own", "own"), ("rival", MARKER)):
        target = {"source": "prod", "dag_id": name}
        for method, path, options in (
            ("POST", "channels", {"json": {"name": f"{name}_channel", "url": "json://127.0.0.1:1/"}}),
            ("POST", "deadlines", {"json": {"name": f"{name}_deadline", "at": "08:00", **target}}),
            ("POST", "silences", {"json": {"match": {"dags": f"{name}_x"}, "ends_at": ends_at}}),
            ("PUT", "metric-settings", {"params": target, "json": {"metrics": {"creep": {"enabled": False}}}}),
        ):
            api.request(method, f"/api/v1/{path}", headers=headers[team], **options).raise_for_status()
    for incident in api.get("/api/v1/incidents", headers=headers["rival"]).json()["items"]:
        note = {"text": f"{MARKER}_note"}
        api.post(f"/api/v1/incidents/{incident['id']}/notes", headers=headers["rival"], json=note).raise_for_status()
    worker.drain_jobs(db, now + timedelta(hours=1), [JobKind.DISPATCH_NOTIFICATIONS, JobKind.DELIVER_MESSAGES])
    return headers


def list_value_sets(source, name):
    """Return the values with which to ask about the objects whose names start with `name`."""
    dag = {"source": "prod", "dag_id": name}
    try_key = dag | {"run_id": f"{name}_failed", "task_id": f"{name}_task", "try_number": 1, "confirm": name}
    node_ids = [f"{get_node_id(key):016x}" for key in (TaskKey(source.id, name, f"{name}_task"), make_table("shared"))]
    ends_at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    return [
        {},
        {"source": "prod"},
        {"name": "prod"},
        dag,
        try_key,
        {"q": name},
        {"tag": f"{name}_tag"},
        {"owner": f"{name}_owner"},
        {"name": f"{name}_channel", "url": "json://127.0.0.1:1/changed"},
        {"name": f"{name}_deadline", "at": "09:00", "source": "prod", "dag_id": "own"},
        {"name": "new", "at": "09:00"} | dag,
        {"dags": name, "ends_at": ends_at, "comment": "reason"},
        {"node": node_ids[0], "before": node_ids[0], "after": node_ids[1], "open": node_ids[0]},
        *({"namespace": NAMESPACE, "name": make_table(table).name} for table in (name, f"{name}_out", "shared")),
        *(
            dict.fromkeys(["incident_id", "silence_id", "delivery_id", "deploy_id", "id"], row_id)
            | {"ends_at": ends_at, "until": ends_at, "assignee": None}
            for row_id in range(1, 8)
        ),
    ]


def list_requests(app, source):
    return list(iter_requests(app.openapi(), list_value_sets(source, "own") + list_value_sets(source, MARKER)))


def find_leaked_words(request, response):
    """An error may repeat the words of its request."""
    sent_words = MARKED_WORD.findall(json.dumps(request)) if response.is_error else ()
    return set(MARKED_WORD.findall(response.text.lower())).difference(sent_words)


def read_state(db, api, headers):
    """Return the settings that apply to all teams, and the state of a team's own objects."""
    with db.read() as conn:
        rows = {name: conn.execute(sa.select(metadata.tables[name])).all() for name in GLOBAL_TABLES}
    paths = ["incidents", "silences", "channels", "deliveries", "metric-settings/all", "deadlines", "dags"]
    responses = {path: api.get(f"/api/v1/{path}", headers=headers).raise_for_status().json()["items"] for path in paths}
    for incident in responses["incidents"]:
        del incident["updated_at"]
    return rows | responses


@pytest.mark.both_databases
def test_a_team_finds_nothing_of_another_team_on_any_route_and_changes_nothing(db, app, api, source, teams):
    expected_state, leaks, successful_operations = read_state(db, api, teams["rival"]), [], set()
    # The reads come first, because a change can remove what they would find.
    requests = sorted(list_requests(app, source), key=lambda pair: pair[1]["method"] != "get")
    for operation, request in requests:
        response = api.request(**request, headers=teams["own"], follow_redirects=False)
        successful_operations |= {operation} if response.is_success else set()
        # A silence that names another team's DAG is created, and covers nothing.
        accepted_words = {MARKER} if operation == "POST /api/v1/silences" else set()
        if words := find_leaked_words(request, response) - accepted_words:
            leaks.append((operation, request, words))
        if request["method"] == "get" and MARKER in json.dumps(request):
            missing_request = json.loads(json.dumps(request).replace(MARKER, "missing"))
            if api.request(**missing_request, headers=teams["own"]).status_code != response.status_code:
                leaks.append((operation, request, "the status reveals that it exists"))
    assert leaks == []
    assert read_state(db, api, teams["rival"]) == expected_state
    assert len(successful_operations) > 40


def test_the_same_requests_find_the_markers_when_the_caller_has_every_pipeline(app, api, source, teams):
    revealing_operations = {
        operation
        for operation, request in list_requests(app, source)
        if request["method"] == "get" and find_leaked_words(request, api.request(**request, follow_redirects=False))
    }
    assert len(revealing_operations) > 25
