"""A real Airflow whose web server uses Dagwatch for single sign-on."""

import re
import time
import uuid
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import product
from types import SimpleNamespace
from urllib.parse import unquote, urlencode

import httpx2
import pytest
from playwright.sync_api import expect

from dagwatch.api.authentication import SESSION_COOKIE
from dagwatch.auth import passwords, sessions, users
from dagwatch.auth.api_tokens import create_token, revoke_token
from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import open_database
from dagwatch.domain.sources import Credentials, SourceOptions
from dagwatch.ingestion.pull.client_factory import open_airflow
from dagwatch.ingestion.pull.sync import sync_and_wait
from dagwatch.settings import Settings
from harness.airflow import wait_until
from tests.airflow import team_dags
from tests.airflow.airflow_routes import (
    ADMIN,
    CREATE_ROUTES,
    DENIED,
    PUBLIC,
    RUN,
    UNVERIFIABLE_ROUTE,
    VIEW,
    list_routes,
)
from tests.airflow.team_dags import MARKER, OTHER_DAG, OWN_DAG, SHARED_DAG
from tests.conftest import run_test_server, save_team, wait_until_idle

PERMISSIONS = [None, VIEW, RUN, ADMIN]
DAG_SOURCE = """
    import logging

    import pendulum
    from airflow import DAG
    from airflow.decorators import task

    try:
        from airflow.sdk import Asset
    except ImportError:
        from airflow import Dataset as Asset

    for dag_id in ("signin_viewed", "signin_operated"):
        with DAG(dag_id, schedule=None, start_date=pendulum.datetime(2024, 1, 1)):

            @task(outlets=[Asset("signin://asset")])
            def greet():
                # Not print: its output can arrive late, inside a log group that Airflow's UI collapses.
                logging.getLogger("airflow.task").info("Hello from the task")
                return 1

            greet()
"""
RUN_ID = "manual__2024-01-01T00:00:00+00:00"


@pytest.fixture(scope="module")
def sso(airflow, tmp_path_factory):
    # The unique comment makes a reused Airflow (DAGWATCH_TEST_KEEP) parse the file again.
    airflow.add_dags("signin.py", f"{DAG_SOURCE}    # {uuid.uuid4()}\n", "signin_viewed", "signin_operated")
    for dag_id in ("signin_viewed", "signin_operated"):
        airflow.trigger_dag(dag_id, RUN_ID)
    for dag_id in ("signin_viewed", "signin_operated"):
        airflow.wait_for_run(dag_id, RUN_ID, "success")

    db = open_database(Settings(home=tmp_path_factory.mktemp("home"), database_url=None))
    now, credentials = datetime.now(UTC), Credentials(username=airflow.username, password=airflow.password)
    with db.write() as conn:
        options = SourceOptions(include=["signin_*"], poll_s=3600)
        source = add_source(conn, "prod", now, airflow.url, credentials, options)
        push_token = create_token(conn, "plugin", now, source_id=source.id)
        # A token's permission is limited to that of its owner.
        owners = {permission: users.add_user(conn, f"user-{permission}", permission) for permission in PERMISSIONS}
        tokens = {
            permission: create_token(conn, str(permission), now, permission=ADMIN, user_id=owners[permission])
            for permission in PERMISSIONS
        }

    web_section = "API" if airflow.major == 3 else "WEBSERVER"
    env = {
        "DAGWATCH_URL": airflow.dagwatch_url,
        "DAGWATCH_TOKEN": push_token,
        f"AIRFLOW__{web_section}__EXPOSE_CONFIG": "True",
    }
    # An invalid plugin option must not prevent sign-in.
    env["DAGWATCH_MEMORY_LIMIT"] = "invalid"
    if airflow.major == 3:
        env["AIRFLOW__CORE__AUTH_MANAGER"] = "dagwatch_airflow.sign_in.airflow3.DagwatchAuthManager"
    else:
        (airflow.home / "webserver_config.py").write_text(
            "from dagwatch_airflow.sign_in.airflow2 import SECURITY_MANAGER_CLASS\nAUTH_ROLE_PUBLIC = 'Admin'\n"
        )

    with ExitStack() as stack, ExitStack() as server_stack:
        stack.callback(db.close)
        stack.callback(restore_default_auth, airflow)
        airflow.restart("web", env=env)
        http = stack.enter_context(httpx2.Client(base_url=airflow.url, timeout=120, trust_env=False))

        def send_request(token, method, path, body=None, **query):
            http.cookies.clear()
            url = path if path.startswith(("http", "/api/", "/auth/", "/ui/")) else airflow.api_url + path
            url = httpx2.URL(url).copy_merge_params(query)
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return http.request(method, url, json=body, headers=headers)

        def start_server():
            return server_stack.enter_context(run_test_server(db, airflow.dagwatch_port))

        yield SimpleNamespace(
            db=db,
            source=source,
            api=start_server(),
            tokens=tokens,
            push_token=push_token,
            send_request=send_request,
            start_server=start_server,
            stop_server=server_stack.close,
        )


def restore_default_auth(airflow):
    """Follows the manual's recovery procedure: without the setting, Airflow's own users can sign in again."""
    (airflow.dags_directory / "signin.py").unlink()
    (airflow.home / "webserver_config.py").unlink(missing_ok=True)
    airflow.restart("web")
    assert airflow.call_api("GET", "/dags")
    for path in ("/dags/signin_viewed", "/dags/signin_operated", "/variables/signin", "/pools/signin"):
        airflow.http.delete(path)
    airflow.http.delete("/connections/signin")


def is_allowed(permission, required_permission):
    return required_permission != DENIED and PERMISSIONS.index(permission) >= PERMISSIONS.index(required_permission)


def iter_actions(airflow, dag_id="signin_operated"):
    dag_path, is_airflow_3 = f"/dags/{dag_id}", airflow.major == 3
    run_path = airflow.build_run_path(dag_id, RUN_ID)
    task_path = f"{run_path}/taskInstances/greet"
    source_key = dag_id if is_airflow_3 else "FILE_TOKEN"
    yield from [
        (VIEW, "GET", "/dags", None),
        (VIEW, "GET", f"{dag_path}/dagRuns", None),
        (VIEW, "GET", task_path, None),
        (VIEW, "GET", f"{task_path}/logs/1", None),
        (VIEW, "GET", f"/dagSources/{source_key}", None),
        (VIEW, "GET", "/assets" if is_airflow_3 else "/datasets", None),
        (RUN, "GET", f"{task_path}/xcomEntries/return_value", None),
        (RUN, "PATCH", dag_path, {"is_paused": False}),
        (RUN, "PATCH", dag_path, {"is_paused": True}),
        (RUN, "POST", f"{dag_path}/dagRuns", {"logical_date": None} if is_airflow_3 else {}),
        (
            RUN,
            "POST",
            f"{dag_path}/clearTaskInstances",
            {"dry_run": False, "only_failed": False, "task_ids": ["greet"]},
        ),
        (RUN, "POST", f"{run_path}/clear", {"dry_run": False}),
        (RUN, "PATCH", task_path, {"new_state": "failed"} | ({} if is_airflow_3 else {"dry_run": False})),
        (RUN, "PATCH", run_path, {"state": "failed"}),
        (RUN, "PATCH", run_path if is_airflow_3 else f"{run_path}/setNote", {"note": "Seen"}),
        (ADMIN, "POST", "/connections", {"connection_id": "signin", "conn_type": "generic"}),
        (ADMIN, "POST", "/variables", {"key": "signin", "value": "1"}),
        (ADMIN, "POST", "/pools", {"name": "signin", "slots": 1}),
        *((ADMIN, "GET", path, None) for path in ("/connections", "/variables", "/pools", "/config")),
        *((DENIED, "GET", path, None) for path in ("/eventLogs", "/providers", "/plugins")),
    ]
    if is_airflow_3:
        [asset] = airflow.execute_sql("select id from asset where uri like 'signin:%'")
        yield (ADMIN, "POST", f"{task_path}/xcomEntries", {"key": "added", "value": 1})
        yield (ADMIN, "POST", "/assets/events", {"asset_id": asset["id"]})
        yield (ADMIN, "GET", f"/backfills?dag_id={dag_id}", None)
    else:
        yield from ((DENIED, "GET", path, None) for path in ("/users", "/roles"))
    yield from ((ADMIN, "DELETE", path, None) for path in (run_path, dag_path))


def test_pull_and_operations_work_without_changing_the_source_config(sso):
    sync_and_wait(sso.db, sso.source)
    wait_until_idle(sso.api)
    runs = sso.api.get("/api/v1/runs", params={"source": "prod", "dag_id": "signin_viewed"}).json()["items"]
    assert [(run["run_id"], run["state"]) for run in runs] == [(RUN_ID, "success")]
    assert sso.api.post("/api/v1/sources/test", json={"name": "prod"}).json()["ok"]
    with open_airflow(sso.db, sso.source) as client:
        assert client.request("PATCH", "/dags/signin_viewed", {"is_paused": True})["is_paused"]


def test_each_documented_action_is_authorized_by_permission(sso, airflow):
    file_token = sso.send_request(sso.tokens[VIEW], "GET", "/dags/signin_operated").json()["file_token"]
    mismatches = []
    for required_permission, method, path, body in iter_actions(airflow):
        for permission in PERMISSIONS:
            response = sso.send_request(sso.tokens[permission], method, path.replace("FILE_TOKEN", file_token), body)
            # The administrator marks the task after another user has already marked it.
            has_succeeded = response.is_success or "already in failed state" in response.text
            if not (has_succeeded if is_allowed(permission, required_permission) else response.status_code == 403):
                mismatches.append((permission, method, path, response.status_code, response.text[:200]))
    assert mismatches == []
    assert not airflow.execute_sql("select 1 from dag_run where dag_id = 'signin_operated'")


def test_policy_covers_every_airflow_route(sso, airflow):
    routes = list_routes(airflow)
    assert len(routes) > 50
    assert [route.name for route in routes if route.required_permission is None] == []
    file_token = sso.send_request(sso.tokens[VIEW], "GET", "/dags/signin_viewed").json()["file_token"]
    mismatches = []
    for route in (
        route for route in routes if route.required_permission != PUBLIC and route.name != UNVERIFIABLE_ROUTE
    ):
        # Each permission implies the lower ones, so testing the required one and the next lower one is sufficient.
        required_index = (
            len(PERMISSIONS) if route.required_permission == DENIED else PERMISSIONS.index(route.required_permission)
        )
        url = re.sub(r"(?<=/parseDagFile/).*", file_token, route.url)
        for permission in PERMISSIONS[required_index - 1 : required_index + (not route.name.startswith(CREATE_ROUTES))]:
            response = sso.send_request(sso.tokens[permission], route.method, url, route.body, **route.query)
            if response.status_code == 401 or (response.status_code == 403) == is_allowed(
                permission, route.required_permission
            ):
                mismatches.append((route.name, permission, response.status_code, response.text[:200]))
    assert mismatches == []


def test_bulk_delete_requires_the_delete_permission(sso, airflow):
    if airflow.major == 2:
        pytest.skip("Airflow 2's API has no bulk routes.")
    tasks_path = f"{airflow.build_run_path('signin_viewed', RUN_ID)}/taskInstances"
    response = sso.send_request(
        sso.tokens[RUN], "PATCH", tasks_path, {"actions": [{"action": "delete", "entities": ["greet"]}]}
    )
    assert "403" in response.text
    assert sso.send_request(sso.tokens[RUN], "GET", f"{tasks_path}/greet").is_success


def test_airflow_2_pages_require_the_documented_permissions(sso, airflow):
    if airflow.major == 3:
        pytest.skip("Airflow 3's pages load all their data from its API.")
    pages = {
        VIEW: ["/home", "/dagrun/list/", "/taskinstance/list/"],
        RUN: ["/xcom/list/"],
        ADMIN: ["/connection/list/", "/variable/list/", "/pool/list/"],
        DENIED: ["/log/list/", "/users/list/", "/roles/list/", "/provider", "/plugin"],
    }
    for required_permission, paths in pages.items():
        for path, permission in product(paths, PERMISSIONS):
            status_code = sso.send_request(sso.tokens[permission], "GET", airflow.url + path).status_code
            assert status_code == (200 if is_allowed(permission, required_permission) else 302), (path, permission)
    assert sso.send_request(None, "GET", f"{airflow.url}/home").status_code == 302
    home_html = sso.send_request(sso.tokens[VIEW], "GET", f"{airflow.url}/home").text
    assert [text in home_html for text in ("signin_viewed", "/dagrun/list/", "/variable/list/")] == [True, True, False]

    def can_preview_clear(permission):
        with httpx2.Client(base_url=airflow.url, headers={"Authorization": f"Bearer {sso.tokens[permission]}"}) as http:
            form = {"dag_id": "signin_viewed", "dag_run_id": RUN_ID, "csrf_token": fetch_csrf_token(http, airflow)}
            return http.post("/dagrun_clear", data=form, timeout=120).is_success

    assert [can_preview_clear(permission) for permission in (VIEW, RUN)] == [False, True]


def test_api_accepts_only_dagwatch_api_tokens(sso, airflow):
    def get_status_with_password(password):
        if airflow.major == 2:
            return httpx2.get(f"{airflow.api_url}/dags", auth=(airflow.username, password), timeout=120).status_code
        response = sso.send_request(None, "POST", "/auth/token", {"username": airflow.username, "password": password})
        return (
            sso.send_request(response.json()["access_token"], "GET", "/dags") if response.is_success else response
        ).status_code

    assert get_status_with_password(sso.tokens[VIEW]) == 200
    assert get_status_with_password(airflow.password) == get_status_with_password(sso.push_token) == 401
    for token in (None, sso.push_token, "dw_unknown", "dw_" + "x" * 5000):
        assert sso.send_request(token, "GET", "/dags").status_code == 401
    assert sso.send_request(None, "GET", "/version").status_code == 200


def test_airflow_issued_token_is_revoked_with_its_dagwatch_token(sso, airflow):
    if airflow.major == 2:
        pytest.skip("Airflow 2 does not issue tokens.")
    with sso.db.write() as conn:
        token = create_token(conn, "exchanged", datetime.now(UTC), permission=VIEW)
    airflow_token = sso.send_request(token, "POST", "/ui/auth/token", {}).json()["access_token"]
    assert [sso.send_request(airflow_token, "GET", path).status_code for path in ("/dags", "/pools")] == [200, 403]
    with sso.db.write() as conn:
        revoke_token(conn, "exchanged")
    assert measure_revocation_delay(lambda: sso.send_request(airflow_token, "GET", "/dags").status_code, 401) < 10


def test_authorization_code_is_single_use_and_bound_to_the_requesting_browser(sso, airflow):
    with sso.db.write() as conn:
        session = sessions.issue_token(conn, "session", users.get_user_id(conn, f"user-{VIEW}"), datetime.now(UTC))

    def get_callback_url(client):
        login_response = client.get(get_login_url(airflow), params={"next": "/dags/signin_viewed"})
        authorization_url = login_response.headers["location"]
        return httpx2.get(authorization_url, cookies={SESSION_COOKIE: session}, timeout=120).headers["location"]

    with httpx2.Client(timeout=120) as browser, httpx2.Client(timeout=120) as other_browser:
        get_callback_url(other_browser)
        assert other_browser.get(get_callback_url(browser)).status_code == 401
        callback_url = get_callback_url(browser)
        assert browser.get(callback_url).headers["location"] == "/dags/signin_viewed"
        assert browser.get(callback_url).status_code == 401
        assert [client.get(f"{airflow.api_url}/dags").status_code for client in (browser, other_browser)] == [200, 401]

        if airflow.major == 3:
            logout_response = browser.get(f"{airflow.api_url}/auth/logout", follow_redirects=True)
        else:
            logout_response = browser.post(
                f"{airflow.url}/logout/", data={"csrf_token": fetch_csrf_token(browser, airflow)}
            )
        assert "You have signed out of Airflow" in logout_response.text
        assert browser.get(f"{airflow.api_url}/dags").status_code == 401


def get_login_url(airflow):
    return airflow.url + ("/auth/login" if airflow.major == 3 else "/login/")


def fetch_csrf_token(client, airflow):
    return re.search(r'name="csrf_token"[^>]*value="(.+?)"', client.get(f"{airflow.url}/home", timeout=120).text)[1]


def measure_revocation_delay(get_status, rejection_status):
    """Returns the seconds from now to the start of the last allowed request, which a slow machine cannot inflate."""
    started_at = last_allowed_at = time.monotonic()

    def is_rejected():
        nonlocal last_allowed_at
        requested_at, status_code = time.monotonic(), get_status()
        assert status_code in (200, rejection_status)
        last_allowed_at = requested_at if status_code == 200 else last_allowed_at
        return status_code == rejection_status

    wait_until(is_rejected, "a rejected request", 60)
    return last_allowed_at - started_at


def test_single_sign_on_works_in_a_browser_until_the_permission_is_revoked(sso, airflow, open_page):
    sync_and_wait(sso.db, sso.source)
    wait_until_idle(sso.api)
    page = open_page(sso.db, RUN, viewport={"width": 1400, "height": 900})
    dag_query = {"source": "prod", "dag_id": "signin_viewed"}
    run_query = dag_query | {"run_id": RUN_ID}
    # Airflow 2.5 has no URL for the log in its grid view.
    expected_task_text = "Hello from the task" if airflow.version_info >= (2, 6) else "Task Instance Details"
    # The task page is first, so that the longest URL is the one that passes through the authorization-code flow.
    for path, expected_text in [
        (f"/task?{urlencode(run_query | {'task_id': 'greet'})}", expected_task_text),
        (f"/run?{urlencode(run_query)}", RUN_ID),
        (f"/dag?{urlencode(dag_query)}", "greet"),
        ("/pipelines", "signin_viewed"),
    ]:
        page.goto(path)
        link = page.get_by_role("link", name="Open in Airflow")
        with page.context.expect_page() as popup:
            link.click()
        expect(popup.value.get_by_text(expected_text).locator("visible=true").first).to_be_visible()
        assert unquote(popup.value.url).startswith(unquote(link.get_attribute("href")).partition("?")[0])
        popup.value.close()

    def get_status(path):
        return page.request.get(airflow.api_url + path).status

    xcom_path = f"{airflow.build_run_path('signin_viewed', RUN_ID)}/taskInstances/greet/xcomEntries"
    assert (get_status(xcom_path), get_status("/variables")) == (200, 403)
    sso.api.patch("/api/v1/people", json={"username": RUN, "permission": VIEW}).raise_for_status()
    assert measure_revocation_delay(lambda: get_status(xcom_path), 403) < 10
    assert get_status("/dags") == 200

    sso.api.patch("/api/v1/people", json={"username": RUN, "permission": None}).raise_for_status()
    assert measure_revocation_delay(lambda: get_status("/dags"), 403) < 10
    tab = page.context.new_page()
    tab.goto(airflow.url, wait_until="commit")
    expect(tab.get_by_text("needs the permission can_view_pipelines")).to_be_visible()


def test_user_without_a_session_is_redirected_to_the_dagwatch_login(sso, airflow, open_page):
    with sso.db.write() as conn:
        passwords.set_password(conn, users.add_user(conn, "newcomer", VIEW), "correct horse battery")
    page = open_page(sso.db)
    page.goto(f"{get_login_url(airflow)}?{urlencode({'next': f'{airflow.api_url}/dags/signin_viewed'})}")
    page.get_by_label("Name").fill("newcomer")
    page.get_by_label("Password").fill("correct horse battery")
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("body")).to_contain_text("signin.py")


@pytest.fixture(scope="module")
def teams(sso, airflow):
    """Tokens by user. Each user has a permission for the team "own", and some have another permission."""
    with team_dags.deploy_dags(airflow, RUN_ID, lambda *request: sso.send_request(sso.tokens[ADMIN], *request)) as ids:
        sync_and_wait(sso.db, sso.source)
        wait_until_idle(sso.api)
        own_permissions = {"viewer": VIEW, "admin": ADMIN, "global-viewer": RUN, "other-viewer": ADMIN}
        tokens = {}
        with sso.db.write() as conn:
            for name in own_permissions:
                user_id = users.add_user(conn, name, VIEW if name == "global-viewer" else None)
                tokens[name] = create_token(conn, name, datetime.now(UTC), permission=ADMIN, user_id=user_id)
        members = [{"user": name, "permission": permission} for name, permission in own_permissions.items()]
        save_team(sso.db, "own", match={"dags": "signin_own*"}, members=members)
        other_members = [{"user": "other-viewer", "permission": VIEW}]
        save_team(sso.db, "other", match={"dags": f"signin_{MARKER}*"}, members=other_members)
        yield SimpleNamespace(tokens=tokens, ids=ids)


def test_no_route_shows_or_changes_the_dags_of_another_team(sso, airflow, teams):
    rows_before = team_dags.load_other_rows(airflow)
    routes = {}
    for dag_id in (OTHER_DAG, "~", None, OWN_DAG, SHARED_DAG):
        values = {"dag_run_id": "~" if dag_id == "~" else RUN_ID, "run_id": RUN_ID, "task_id": "greet"}
        values |= teams.ids[dag_id == SHARED_DAG] | ({"dag_id": dag_id, "dag_ids": dag_id} if dag_id else {})
        for route in list_routes(airflow, values):
            is_read = route.method == "GET" or route.name.endswith("/list")
            if route.required_permission != PUBLIC and (is_read or dag_id not in (OWN_DAG, SHARED_DAG)):
                routes[route.method, route.url, str(route.query)] = route
    leaks, success_count = [], 0
    for route in routes.values():
        response = sso.send_request(teams.tokens["admin"], route.method, route.url, route.body, **route.query)
        success_count += response.is_success
        # An error message may repeat the requested DAG id.
        is_echo = response.is_error and OTHER_DAG in str(response.url)
        if MARKER in (response.text.replace(OTHER_DAG, "") if is_echo else response.text):
            leaks.append((route.method, str(response.url), team_dags.find_markers(response.text)))
    assert leaks == []
    assert success_count > 20
    assert team_dags.load_other_rows(airflow) == rows_before

    def get_text(user, path):
        return sso.send_request(teams.tokens[user], "GET", path).text

    assert team_dags.list_dag_ids(get_text("viewer", "/dags")) == {OWN_DAG, SHARED_DAG}
    assert team_dags.list_dag_ids(get_text("viewer", "/dags/~/dagRuns")) == {OWN_DAG}
    if airflow.version_info >= (2, 9):
        assert "Error in signin_own.py" in get_text("viewer", "/importErrors")
    source_path = f"/dagSources/{SHARED_DAG if airflow.major == 3 else teams.ids[True]['file_token']}"
    assert MARKER in get_text("other-viewer", source_path)


def test_a_team_permission_does_not_extend_to_other_visible_dags(sso, airflow, teams):
    rows_before = team_dags.load_other_rows(airflow)
    actions = [action for action in iter_actions(airflow, OTHER_DAG) if action[0] != VIEW]
    actions.append((RUN, "GET", "/dags/~/dagRuns/~/taskInstances/~/xcomEntries", None))
    for user, (_, method, path, body) in product(("admin", "global-viewer", "other-viewer"), actions):
        status_code = sso.send_request(teams.tokens[user], method, path, body).status_code
        assert status_code == (200 if user == "admin" and "~" in path else 403), (user, method, path)
    for user in ("global-viewer", "other-viewer"):
        assert OTHER_DAG in sso.send_request(teams.tokens[user], "GET", "/dags").text
        response = sso.send_request(teams.tokens[user], "PATCH", "/dags", {"is_paused": True}, dag_id_pattern="signin")
        assert team_dags.list_dag_ids(response.text) == {OWN_DAG, SHARED_DAG}
    if airflow.major == 2:
        # Each of these follows the DAG's ExternalTaskMarker into the other team's DAG.
        run_path = airflow.build_run_path(SHARED_DAG, RUN_ID)
        for method, path, body in [
            ("POST", f"/dags/{SHARED_DAG}/clearTaskInstances", {"include_subdags": True}),
            ("POST", f"{run_path}/clear", {}),
            ("PATCH", f"{run_path}/taskInstances/greet", {"new_state": "success"}),
        ]:
            assert sso.send_request(teams.tokens["admin"], method, path, body).status_code == 403, path
        assert sso.send_request(teams.tokens["admin"], "POST", f"/dags/{SHARED_DAG}/clearTaskInstances", {}).is_success
    else:
        entity = {"dag_id": OTHER_DAG, "dag_run_id": RUN_ID, "task_id": "greet", "new_state": "failed"}
        body = {"actions": [{"action": "update", "entities": [entity]}]}
        path = f"{airflow.build_run_path(OWN_DAG, RUN_ID)}/taskInstances"
        assert "403" in sso.send_request(teams.tokens["admin"], "PATCH", path, body).text
    assert team_dags.load_other_rows(airflow) == rows_before


def test_airflow_2_pages_show_and_change_only_the_dags_of_the_team(sso, airflow, teams):
    if airflow.major == 3:
        pytest.skip("Airflow 3's pages load all their data from its API.")
    rows_before = team_dags.load_other_rows(airflow)
    headers = {"Authorization": f"Bearer {teams.tokens['admin']}"}
    with httpx2.Client(base_url=airflow.url, headers=headers, timeout=120) as http:
        responses = {path: http.get(path) for path in team_dags.list_pages(RUN_ID)}
        # A redirect only repeats the requested URL.
        pages = {path: response.text for path, response in responses.items() if not response.is_redirect}
        assert {path: team_dags.find_markers(text) for path, text in pages.items() if MARKER in text} == {}
        for path in ("/home", "/dagrun/list/", "/taskinstance/list/", "/xcom/list/", f"/dags/{OWN_DAG}/grid"):
            assert OWN_DAG in pages[path], path
        assert "Error in signin_own.py" in pages["/home"]
        assert http.get(f"/dags/{OTHER_DAG}/grid").status_code == 302

        http.headers["X-CSRFToken"] = fetch_csrf_token(http, airflow)
        for path in ("/blocked", "/dag_stats", "/last_dagruns", "/task_stats"):
            assert MARKER not in http.post(path, data={"dag_ids": [OWN_DAG, OTHER_DAG]}).raise_for_status().text
        # This user can see the other team's rows, and can delete those of their own team.
        http.headers["Authorization"] = f"Bearer {teams.tokens['other-viewer']}"
        run_pks = {row["dag_id"]: row["id"] for row in airflow.execute_sql("select dag_id, id from dag_run")}
        for path, form in [
            ("/dagrun/action_post", {"action": "muldelete", "rowid": run_pks[OTHER_DAG], "dag_id": OWN_DAG}),
            ("/dagrun/action_post", {"action": "set_failed", "rowid": [run_pks[OWN_DAG], run_pks[OTHER_DAG]]}),
            ("/dagrun/action_post", {"action": "set_failed", "rowid": "malformed"}),
            (f"/dagrun/delete/{run_pks[OTHER_DAG]}", {"dag_id": OWN_DAG}),
            (f"/dagrun_failed?dag_id={OWN_DAG}", {"dag_id": OTHER_DAG, "dag_run_id": RUN_ID, "confirmed": "true"}),
            (f"/paused?dag_id={OTHER_DAG}&is_paused=false", {}),
        ]:
            http.post(path, data=form)
        assert team_dags.load_other_rows(airflow) == rows_before
        http.post("/dagrun/action_post", data={"action": "set_failed", "rowid": run_pks[OWN_DAG]})
    assert airflow.execute_sql("select state from dag_run where dag_id = :id", id=OWN_DAG) == [{"state": "failed"}]


def test_a_team_member_signs_in_and_operates_until_removed_from_the_team(sso, airflow, teams):
    with sso.db.write() as conn:
        session = sessions.issue_token(conn, "session", users.get_user_id(conn, "viewer"), datetime.now(UTC))
    with httpx2.Client(timeout=120, cookies={SESSION_COOKIE: session}, follow_redirects=True) as browser:
        response = browser.get(get_login_url(airflow), params={"next": f"{airflow.api_url}/dags/{OWN_DAG}"})
        file_token = response.raise_for_status().json()["file_token"]
        for required_permission, method, path, body in iter_actions(airflow, OWN_DAG):
            is_per_dag = path.startswith(("/dags", "/dagSources"))
            for user, permission in (("viewer", VIEW), ("admin", ADMIN)):
                response = sso.send_request(teams.tokens[user], method, path.replace("FILE_TOKEN", file_token), body)
                is_expected = is_per_dag and is_allowed(permission, required_permission)
                assert response.is_success if is_expected else response.status_code == 403, (user, method, path)
            if method == "DELETE":
                break
        save_team(sso.db, "own", match={"dags": "signin_own*"}, members=[])
        assert measure_revocation_delay(lambda: browser.get(f"{airflow.api_url}/dags").status_code, 403) < 10


def test_all_users_are_rejected_while_dagwatch_is_unreachable(sso, airflow):
    def get_status():
        return sso.send_request(sso.tokens[ADMIN], "GET", "/dags").status_code

    assert get_status() == 200
    sso.stop_server()
    assert measure_revocation_delay(get_status, 503) < 10
    login_response = httpx2.get(get_login_url(airflow), timeout=120)
    assert (login_response.status_code, "cannot check permissions with Dagwatch" in login_response.text) == (503, True)
    assert sso.send_request(None, "GET", "/monitor/health" if airflow.major == 3 else "/health").status_code == 200

    sso.api = sso.start_server()
    wait_until(lambda: get_status() == 200, "Airflow to accept requests again", 60)
