import json

import pytest
import trustme

from tests.conftest import create_auth_headers
from tests.ingestion.pull.command import run_dagwatch
from tests.ingestion.pull.fake_airflow import Response

SOURCES_PATH = "/api/v1/sources"
PROD_PARAMS = {"name": "prod"}


def build_connection_arguments(fake_airflow):
    return ["--url", fake_airflow.url, "--username", "ana", "--password-stdin"]


def test_credentials_are_never_returned_or_stored_in_plaintext(api, db, fake_airflow):
    request_body = {
        "name": "prod",
        "url": f"{fake_airflow.url}/home",
        "username": "ana",
        "password": fake_airflow.password,
    }
    assert api.post(f"{SOURCES_PATH}/test", json=request_body | {"name": None}).json()["ok"]
    response = api.post(SOURCES_PATH, json=request_body)
    assert (response.status_code, response.json()["url"], response.json()["sign_in"]) == (
        201,
        fake_airflow.url,
        "password",
    )
    assert api.post(f"{SOURCES_PATH}/test", json=PROD_PARAMS).json()["ok"]
    assert fake_airflow.password not in response.text + api.get(SOURCES_PATH).text
    assert not any(fake_airflow.password.encode() in file.read_bytes() for file in db.settings.home.iterdir())


def test_stored_credentials_are_not_sent_to_another_host(api, fake_airflow, source):
    new_url_body = {"url": fake_airflow.url.replace("127.0.0.1", "localhost")}
    for response in (
        api.patch(SOURCES_PATH, params=PROD_PARAMS, json=new_url_body),
        api.post(f"{SOURCES_PATH}/test", json=PROD_PARAMS | new_url_body),
    ):
        assert (response.status_code, "must be entered again" in response.text) == (400, True)
    assert fake_airflow.requests == []


def test_an_edit_preserves_omitted_fields(api, source):
    api.patch(SOURCES_PATH, params=PROD_PARAMS, json={"options": {"exclude": ["tmp_*"]}})
    edited_source = api.patch(SOURCES_PATH, params=PROD_PARAMS, json={"options": {"poll_s": 60}}).json()
    assert (edited_source["options"]["exclude"], edited_source["options"]["poll_s"], edited_source["sign_in"]) == (
        ["tmp_*"],
        60,
        "password",
    )
    push_only_source = api.patch(SOURCES_PATH, params=PROD_PARAMS, json={"url": None}).json()
    assert (push_only_source["sign_in"], push_only_source["sync"]) == (None, None)
    assert api.post(f"{SOURCES_PATH}/sync", params=PROD_PARAMS).status_code == 400


def test_deleting_a_source_revokes_its_push_token(api, source):
    headers = {"Authorization": f"Bearer {api.post(f'{SOURCES_PATH}/token', params=PROD_PARAMS).json()['token']}"}
    assert api.get("/api/v1/source/whoami", headers=headers).json()["source"] == "prod"
    assert api.delete(SOURCES_PATH, params=PROD_PARAMS).status_code == 204
    assert api.get("/api/v1/source/whoami", headers=headers).status_code == 401


def test_a_viewer_sees_the_backlog_of_all_spools(api, db, source):
    lines = [
        {"type": "backlog", "observed_at": f"2026-03-01T{time}Z", "spool_id": time, "waiting": 5, "dropped": 1}
        for time in ("01:00:00", "09:00:00", "09:00:30")
    ]
    api.post(
        "/api/v1/source/facts?way=plugin",
        content="\n".join(map(json.dumps, lines)),
        headers=create_auth_headers(db, source=source),
    )
    [source_view] = api.get(SOURCES_PATH, headers=create_auth_headers(db, "can_view_pipelines")).json()["items"]
    assert (source_view["backlog"], source_view["ways"][0]["way"]) == ({"waiting": 10, "dropped": 3}, "plugin")


def test_the_stored_log_is_returned_while_airflow_is_down(api, fake_airflow, run_sync, get_json):
    fake_airflow.add_run("sales", "first", "failed")
    run_sync()
    key = {"source": "prod", "dag_id": "sales", "run_id": "first", "task_id": "load", "try_number": 1}
    live_log = get_json("log", **key)
    fake_airflow.inject_response("/", Response(503))
    stored_log = get_json("log", **key)
    assert (live_log["origin"], stored_log["origin"], "503" in stored_log["note"]) == ("airflow", "stored", True)
    assert "password=***" in live_log["text"] == stored_log["text"]
    assert api.get("/api/v1/log", params=key | {"task_id": "other"}).status_code == 404


@pytest.mark.parametrize("stdin_template", ["{}", "{}\n", "\ufeff{}\r\n"])
def test_a_source_is_added_and_synced_on_the_command_line(db, fake_airflow, stdin_template):
    fake_airflow.add_dag("tmp_one")
    options = ["--exclude", "tmp_*, old_*", "--no-source-code"]
    result = run_dagwatch(
        "source",
        "add",
        "prod",
        *build_connection_arguments(fake_airflow),
        *options,
        db=db,
        stdin=stdin_template.format(fake_airflow.password),
    )
    assert "Connected to Airflow 2.11.2" in result.out
    sync_report = json.loads(run_dagwatch("sync", "--json", db=db).out)
    assert (sync_report["status"], sync_report["dags"]) == ("ok", 1)
    assert not any("dagSources" in request.path or "tmp_one" in request.path for request in fake_airflow.requests)
    assert "2.11.2" in run_dagwatch("source", "list", db=db).out


def test_a_failed_sync_exits_non_zero_until_the_password_is_changed(db, fake_airflow):
    assert (
        "auth_backends"
        in run_dagwatch("source", "add", "prod", *build_connection_arguments(fake_airflow), db=db, stdin="wrong").err
    )
    failed_result = run_dagwatch("sync", "prod", db=db)
    assert (failed_result.code, "password" in failed_result.err) == (1, True)
    run_dagwatch(
        "source", "edit", "prod", *build_connection_arguments(fake_airflow)[2:], db=db, stdin=fake_airflow.password
    )
    assert run_dagwatch("sync", db=db).code == 0
    assert run_dagwatch("source", "remove", "prod", db=db).code == 1
    assert run_dagwatch("source", "remove", "prod", "--yes", db=db).code == 0


def test_a_private_key_in_the_ca_file_is_not_stored(db, fake_airflow, tmp_path):
    authority = trustme.CA()
    key_and_certificate = authority.private_key_pem.bytes() + authority.cert_pem.bytes()
    (tmp_path / "ca.pem").write_bytes(b"\xef\xbb\xbf" + key_and_certificate.replace(b"\n", b"\r\n"))
    run_dagwatch(
        "source",
        "add",
        "prod",
        *build_connection_arguments(fake_airflow),
        "--ca-file",
        tmp_path / "ca.pem",
        db=db,
        stdin=fake_airflow.password,
    )
    list_output = run_dagwatch("source", "list", "--json", db=db).out
    assert ("BEGIN CERTIFICATE" in list_output, "PRIVATE" in list_output) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--url", "airflow:8080"], "URL must look like"),
        (["--username", "ana"], "--password-stdin"),
        (["--username", "ana", "--password-stdin"], "no password"),
        (["--poll", "0"], "--poll"),
    ],
)
def test_invalid_options_are_reported_with_their_cause(db, arguments, expected_message):
    result = run_dagwatch("source", "add", "prod", *arguments, db=db)
    assert (result.code, expected_message in result.err) == (1, True)


def test_check_fails_when_the_globs_match_no_dag(fake_airflow):
    fake_airflow.add_run("sales", "latest", "failed")
    result = run_dagwatch(
        "check", *build_connection_arguments(fake_airflow), "--include", "slaes*", stdin=fake_airflow.password
    )
    assert (result.code, "no DAG" in result.err) == (1, True)


def test_check_passes_until_the_latest_run_fails(fake_airflow):
    fake_airflow.add_run("sales", "earlier", "failed")
    fake_airflow.add_run("sales", "later")
    healthy_result = run_dagwatch("check", *build_connection_arguments(fake_airflow), stdin=fake_airflow.password)
    assert (healthy_result.code, "Nothing is wrong." in healthy_result.out) == (0, True)
    fake_airflow.add_run("sales", "latest", "failed")
    failing_result = run_dagwatch("check", *build_connection_arguments(fake_airflow), stdin=fake_airflow.password)
    assert (failing_result.code, "ValueError: bad row" in failing_result.out) == (2, True)
