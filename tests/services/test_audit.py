"""The audit entries that services write, through the API and the CLI."""

import shlex
import socket
from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

from dagwatch.auth import audit, audit_search, users
from dagwatch.auth.passwords import set_password
from dagwatch.auth.principals import Principal
from dagwatch.catalog.sources import add_source
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.permissions import PERMISSIONS
from dagwatch.ingestion.query_history import polling
from dagwatch.services import users as user_services
from dagwatch.services.access import Context
from tests.conftest import create_auth_headers
from tests.ingestion.pull.command import run_dagwatch

DAG = {"source": "prod", "dag_id": "etl"}
WAREHOUSE = {"name": "shop", "settings": {"kind": "export", "namespace": "postgres://shop:5432"}}
# (command, request, request body, expected action, expected target), in an order in which they can run.
CHANGES = [
    ("source add prod", "POST sources", {"name": "prod"}, "add source", {"name": "prod"}),
    ("source add prod", "POST sources", {"name": "prod"}, "add source", {"name": "prod"}),
    ("source edit prod --runs 5", "PATCH sources?name=prod", {"options": {"runs": 5}}, "edit source", {"name": "prod"}),
    ("source test prod", "POST sources/test", {"name": "prod"}, "test source", {"name": "prod"}),
    ("sync prod --full", "POST sources/sync?name=prod&full=true", None, "sync source", {"name": "prod", "full": True}),
    ("token create ci --source prod", "POST tokens", {"name": "ci", "source": "prod"}, "create token", ...),
    ("token revoke ci", "DELETE tokens?name=ci", None, "revoke token", {"name": "ci"}),
    ("group set ops", "PUT groups", {"name": "ops"}, "save group", ...),
    ("user invite ana --group ops", "POST people", {"username": "ana", "groups": ["ops"]}, "invite person", ...),
    ("user enable ana", "PATCH people", {"username": "ana", "is_disabled": False}, "change person", ...),
    ("user grant ana none", "PATCH people", {"username": "ana", "permission": None}, "change person", ...),
    ("user reset ana", "POST people/reset", {"username": "ana"}, "reset password", ...),
    ("group remove ops", "DELETE groups?name=ops", None, "remove group", {"name": "ops"}),
    (
        "warehouse add shop --kind export --namespace postgres://shop:5432",
        "POST warehouses",
        WAREHOUSE,
        "add warehouse",
        {"name": "shop"},
    ),
    ("warehouse edit shop", "PUT warehouses", WAREHOUSE, "edit warehouse", {"name": "shop"}),
    ("warehouse read shop", "POST warehouses/read?name=shop", None, "read warehouse", {"name": "shop"}),
    ("warehouse remove shop", "DELETE warehouses?name=shop", None, "remove warehouse", {"name": "shop"}),
    (
        "lineage alias add s3://a s3://b",
        "POST lineage/aliases",
        {"namespace": "s3://a", "to_namespace": "s3://b"},
        "add alias",
        {"namespace": "s3://a"},
    ),
    ("dag pause prod etl", "POST operations/pause", DAG, "pause", ...),
    ("dag unpause prod etl", "POST operations/pause", DAG | {"is_paused": False}, "unpause", ...),
    ("source remove prod --yes", "DELETE sources?name=prod", None, "remove source", {"name": "prod"}),
]


def list_entries(db):
    with db.read() as conn:
        entries = audit_search.list_entries(conn, audit_search.AuditFilter(), None, 100).items
    return [(entry.action, entry.target, entry.result) for entry in reversed(entries)]


def test_the_api_and_the_cli_write_the_same_entries(api, db, create_database):
    cli_db = create_database()
    for command, request, body, _, _ in CHANGES:
        run_dagwatch(*shlex.split(command), db=cli_db)
        method, path = request.split()
        api.request(method, f"/api/v1/{path}", json=body)
    entries = list_entries(db)
    assert list_entries(cli_db) == entries
    # An expected target of ... equals the request body.
    assert [entry[:2] for entry in entries] == [
        (action, body if target is ... else target) for _, _, body, action, target in CHANGES
    ]
    assert [entry[2] for entry in entries[:2]] == ["done", "refused: A source named 'prod' already exists."]
    assert entries[-2][2].startswith("failed: ")


@pytest.mark.both_databases
def test_a_change_is_rolled_back_if_its_entry_cannot_be_written(db, monkeypatch):
    record_entry = audit.record_entry

    def fail_on_success(conn, actor, action, target, result, *arguments):
        if result == "done":
            raise OSError("password=hunter2")
        return record_entry(conn, actor, action, target, result, *arguments)

    monkeypatch.setattr(audit, "record_entry", fail_on_success)
    context = Context(db, Principal("ana", PERMISSIONS), datetime.now(UTC))
    with pytest.raises(OSError, match="hunter2"):
        user_services.save_group(context, user_services.GroupRequest(name="ops"))
    assert user_services.list_groups(context).items == []
    assert list_entries(db) == [("save group", {"name": "ops"}, "failed")]


def test_a_request_that_is_rejected_before_parsing_is_audited_without_its_secrets(api, app, db):
    malformed_body = {"name": "prod", "password": "hunter2", "options": 1}
    viewer = TestClient(app, headers=create_auth_headers(db, "can_view_pipelines"))
    responses = [client.post("/api/v1/sources", json=malformed_body) for client in (TestClient(app), viewer, api)]
    assert [response.status_code for response in responses] == [401, 403, 422]
    assert list_entries(db) == [
        ("add source", {"name": "prod"}, "refused: This needs the permission can_admin."),
        (
            "add source",
            {"name": "prod"},
            "refused: options: Input should be a valid dictionary or object to extract fields from",
        ),
    ]


def test_previews_are_audited_only_if_they_are_forbidden(api, db):
    api.post("/api/v1/metric-settings/preview", json={"metrics": {}}).raise_for_status()
    assert api.post("/api/v1/operations/clear/preview", json=DAG | {"run_id": "r"}).status_code == 404
    assert list_entries(db) == []
    api.post("/api/v1/operations/clear/preview", json=DAG, headers=create_auth_headers(db, "can_view_pipelines"))
    assert list_entries(db) == [("preview clear", DAG, "refused: This needs the permission can_run_pipelines.")]


@pytest.mark.both_databases
def test_an_oversized_target_value_is_omitted(api, db):
    assert api.put("/api/v1/groups", json={"name": "x" * 1001}).status_code == 400
    assert [entry[:2] for entry in list_entries(db)] == [("save group", {})]


@pytest.mark.parametrize("command", ["source add", "token create --permission can_admin", "user invite", "group set"])
def test_an_undecodable_argument_is_rejected_and_audited(db, command):
    assert "printable characters" in run_dagwatch(*command.split(), "caf\udce9", db=db).err
    [(_, target, result)] = list_entries(db)
    assert ("caf" in str(target), result.startswith("refused")) == (True, True)


def test_only_the_cli_can_reset_the_password_of_the_last_administrator(api, db):
    with db.write() as conn:
        set_password(conn, users.add_user(conn, "ana", "can_admin"), "correct horse battery")
    assert api.post("/api/v1/people/reset", json={"username": "ana"}).status_code == 409
    assert run_dagwatch("user", "reset", "ana", db=db).code == 0


@pytest.mark.parametrize("command", ["source test prod", "sync prod"])
def test_a_failed_connection_is_audited_as_failed(db, command):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        with db.write() as conn:
            add_source(conn, "prod", datetime.now(UTC), f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}")
        assert run_dagwatch(*command.split(), db=db).code == 1
    [(_, _, result)] = list_entries(db)
    assert (result.startswith("failed: "), "127.0.0.1" in result) == (True, True)


def test_a_dry_run_is_not_audited_as_done(db, tmp_path):
    (file := tmp_path / "settings.yaml").write_text(
        "sources: [{name: prod}]\nmetric_settings: [{metrics: {job_duration: {enabled: false}}}]"
    )
    output = run_dagwatch("apply", str(file), "--dry-run", db=db).out
    assert output == "Would add source prod\nWould add metric settings for the global scope\n"
    assert list_entries(db) == [
        ("apply settings", {"file": "settings.yaml", "dry_run": True}, "Dry run. Nothing was changed.")
    ]


@pytest.mark.both_databases
@pytest.mark.parametrize(("route", "function_name"), [("import", "import_files"), ("read", "read_warehouse")])
def test_an_import_is_audited_before_it_commits_a_batch(api, db, monkeypatch, route, function_name):
    results = []

    def fail_after_first_batch(*args):
        results.append(list_entries(db)[-1][2])
        raise DagwatchError("Line 60000 is invalid.")

    api.post("/api/v1/warehouses", json=WAREHOUSE).raise_for_status()
    monkeypatch.setattr(polling, function_name, fail_after_first_batch)
    assert api.post(f"/api/v1/warehouses/{route}?name=shop", content=b"").status_code == 400
    assert [*results, list_entries(db)[-1][2]] == ["started", "failed: Line 60000 is invalid."]


@pytest.mark.parametrize("conf", [{"db": {"password": "hunter2"}}, '{"password": "hunter2"}'])
def test_a_secret_in_the_conf_of_a_trigger_is_masked(api, db, conf):
    assert api.post("/api/v1/operations/trigger", json=DAG | {"conf": conf}).is_client_error
    [(_, target, _)] = list_entries(db)
    assert ("conf" in target, "hunter2" in str(target)) == (True, False)
