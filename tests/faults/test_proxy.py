"""Runs behind nginx with TLS and a path prefix, using the configuration from the manual."""

import re
import shutil
import ssl
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import pytest
import trustme
from playwright.sync_api import expect

from dagwatch.auth import sessions
from harness.airflow import wait_until
from harness.postgres import find_free_port
from tests.conftest import skip_or_fail
from tests.faults.replica import encode_run_facts

DEPLOYMENT_MANUAL = Path(__file__).parents[2] / "docs/deployment.md"


@pytest.fixture
def proxies(db, create_replica, tmp_path):
    """Clients of two nginx sites that proxy one server. The first forwards the path prefix; the second strips it."""
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or skip_or_fail("nginx is not installed.")
    ports = find_free_port(), find_free_port()
    certificate_authority, ssl_context = trustme.CA(), ssl.create_default_context()
    certificate_authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    certificate_authority.configure_trust(ssl_context)
    urls = [f"https://127.0.0.1:{port}/dagwatch" for port in ports]
    db.settings.public_url = urls[0]
    replica = create_replica(db, DAGWATCH_PUBLIC_URL=urls[0]).start()

    site = re.sub(
        r"/etc/ssl/[\w.]+", "tls.pem", re.search(r"```nginx\n(.*?)```", DEPLOYMENT_MANUAL.read_text("utf-8"), re.S)[1]
    )
    sites = [
        site.replace("443", f"127.0.0.1:{port}").replace("http://127.0.0.1:8700", replica.url + slash)
        for port, slash in zip(ports, ("", "/"), strict=True)
    ]
    temp_path_directives = [
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    ]
    main_directives = "daemon off; master_process off; pid pid; error_log stderr; events {}"
    (tmp_path / "nginx.conf").write_text("\n".join([main_directives, "http {", *temp_path_directives, *sites, "}"]))
    process = subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
    clients = [httpx2.Client(base_url=url, verify=ssl_context, timeout=120) for url in urls]

    def is_up():
        assert process.poll() is None
        with suppress(httpx2.TransportError):
            return clients[0].get("/healthz").is_success

    try:
        replica.wait_until_ready()
        wait_until(is_up)
        yield clients
    finally:
        process.kill()
        process.wait()


def test_pushes_and_the_ui_work_through_the_proxy(proxies, db, push_headers, open_page):
    for proxy in proxies:
        body = encode_run_facts("etl", "r", "KeyError: 'price'") + b" " * 2_000_000
        assert proxy.post("/api/v1/source/facts?way=plugin", content=body, headers=push_headers).json()["accepted"]
        assert proxy.get("/api/v1/dags").status_code == 401
        assert proxy.get("/api/v1/nothing").status_code == 404
        page = proxy.get("/incidents/1").text
        assert '<base href="/dagwatch/"' in page
        script = re.search(r'src="\./(assets/[^"]+)"', page)[1]
        assert "javascript" in proxy.get(f"/{script}").headers["Content-Type"]
        redirect_url = proxy.get("/api/v1/dags/").headers.get("Location")
        assert redirect_url in (None, f"{proxy.base_url}api/v1/dags")

    page, responses = open_page(db, ignore_https_errors=True), []
    page.on("response", responses.append)
    with db.write() as conn:
        link = sessions.issue_link(conn, db.settings.public_url, "welcome", None, datetime.now(UTC))
    page.goto(link)
    page.get_by_label("Name").fill("oncall")
    page.get_by_label("Password").fill("correct horse battery")
    page.get_by_role("button", name="Create account").click()
    page.get_by_role("navigation").get_by_role("link", name="Incidents").click()
    page.get_by_role("main").get_by_role("link", name="etl").first.click()
    page.reload()
    expect(page.get_by_text("KeyError: 'price'").first).to_be_visible()

    assert [(cookie["path"], cookie["secure"]) for cookie in page.context.cookies()] == [("/dagwatch", True)]
    assert [
        response.url
        for response in responses
        if not response.url.startswith(db.settings.public_url) or response.status == 404
    ] == []
