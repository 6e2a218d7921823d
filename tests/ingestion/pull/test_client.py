import ssl
import threading
import time

import pytest
import trustme

from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, build_api_path, normalize_airflow_url
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.sources import Credentials
from dagwatch.ingestion.pull.client_factory import probe_airflow
from tests.ingestion.pull.fake_airflow import FakeAirflow, Response

CREDENTIALS = Credentials(username="ana", password="s3cret pass")


@pytest.mark.parametrize("suffix", ["", "/", "/home", "/api/v1", "/api/v2/", "/dags/sales/grid?tab=graph", "/login/ "])
@pytest.mark.parametrize("prefix", ["", "/team/airflow"])
def test_any_page_url_is_normalized_to_the_base_url(suffix, prefix):
    assert normalize_airflow_url(f" HTTPS://Airflow.example{prefix}{suffix}") == f"https://airflow.example{prefix}"


@pytest.mark.parametrize(
    "url", ["airflow:8080", "ftp://host", "http://", "http://host:port", "http://a..b", "http://a:hunter2@host"]
)
def test_an_invalid_url_is_rejected_without_being_echoed(url):
    with pytest.raises(DagwatchError, match="URL") as exception_info:
        normalize_airflow_url(url)
    assert "hunter2" not in str(exception_info.value)


def test_ids_are_escaped_in_api_paths():
    assert build_api_path("dags", "..", "a/b+c?d") == "/dags/%2E%2E/a%2Fb%2Bc%3Fd"


@pytest.mark.parametrize("version", ["2.5.1", "2.11.2+composer", "3.4.1"])
@pytest.mark.parametrize("credentials", [CREDENTIALS, Credentials(token="jwt-1")])
def test_the_version_is_detected_under_a_path_prefix(fake_airflow, version, credentials):
    fake_airflow.version, fake_airflow.path_prefix = version, "/team"
    result = probe_airflow(f"{fake_airflow.url}/team/home", credentials, None)
    assert (result.ok, result.airflow_version, result.dag_count) == (True, version, 1)


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        (Response(200, b"<!doctype html><title>Sign in</title>"), "web page"),
        (Response(403, b"<html>Blocked</html>"), "proxy"),
        (Response(302, headers=(("Location", "/sso?state=x"),)), "redirects to /sso."),
        (Response(404), "no Airflow API"),
        (Response(200, {"hello": 1}), "instead of an Airflow API response"),
        (Response(502, b"<html>Bad gateway</html>"), "502"),
    ],
)
def test_a_response_that_is_not_from_airflow_is_diagnosed(fake_airflow, response, expected_message):
    fake_airflow.inject_response("/", response)
    result = probe_airflow(fake_airflow.url, CREDENTIALS, None)
    assert (result.ok, expected_message in result.message) == (False, True), result.message
    assert all(request.path.startswith("/api/") for request in fake_airflow.requests)


@pytest.mark.parametrize(
    ("version", "credentials", "expected_message"),
    [
        ("2.11.2", Credentials(username="ana", password="wrong"), "auth_backends"),
        ("3.4.1", Credentials(username="ana", password="wrong"), "rejected the password"),
        ("3.4.1", Credentials(token="stale"), "rejected the token"),
        ("3.4.1", Credentials(token="two\nlines"), "Paste it again"),
        ("2.11.2", None, "requires authentication"),
        ("2.2.5", CREDENTIALS, "needs 2.5"),
    ],
)
def test_a_failed_connection_test_suggests_a_fix(fake_airflow, version, credentials, expected_message):
    fake_airflow.version = version
    assert expected_message in probe_airflow(fake_airflow.url, credentials, None).message


def test_a_private_ca_certificate_must_be_configured(fake_airflow):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    tls_airflow = FakeAirflow(context)
    assert "private CA" in probe_airflow(tls_airflow.url, CREDENTIALS, None).message
    assert "PEM" in probe_airflow(tls_airflow.url, CREDENTIALS, "not a certificate").message
    assert probe_airflow(tls_airflow.url, CREDENTIALS, authority.cert_pem.bytes().decode()).ok
    tls_airflow.close()
    assert "Cannot reach" in probe_airflow(tls_airflow.url, CREDENTIALS, None).message
    assert "try http://" in probe_airflow(fake_airflow.url.replace("http", "https"), CREDENTIALS, None).message


def test_an_unresponsive_airflow_times_out(fake_airflow):
    release_event = threading.Event()
    fake_airflow.intercept = lambda request: release_event.wait() and None
    with (
        pytest.raises(AirflowError, match="Timed out"),
        AirflowClient(fake_airflow.url, CREDENTIALS, retries=0, timeout_s=0.3),
    ):
        pass
    release_event.set()


def test_reads_are_retried_three_times_and_writes_never(fake_airflow):
    with AirflowClient(fake_airflow.url, CREDENTIALS) as airflow:
        fake_airflow.inject_response("/dags", Response(503), count=3)
        assert airflow.get("/dags", limit=1)["total_entries"] == 1
        fake_airflow.inject_response("/dags", Response(503), count=4)
        with pytest.raises(AirflowError, match="503"):
            airflow.get("/dags", limit=1)
        fake_airflow.inject_response("/dags", Response(503), count=1)
        with pytest.raises(AirflowError, match="503"):
            airflow.request("POST", "/dags", {"limit": 1})


def test_retry_after_is_honoured(fake_airflow):
    with AirflowClient(fake_airflow.url, CREDENTIALS) as airflow:
        fake_airflow.inject_response("/dags", Response(429, headers=(("Retry-After", "1"),)), count=1)
        start_time = time.monotonic()
        airflow.get("/dags", limit=1)
        assert time.monotonic() - start_time >= 1
        fake_airflow.inject_response(
            "/dags", Response(429, headers=(("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"),)), count=1
        )
        with pytest.raises(AirflowError, match="429"):
            airflow.get("/dags", limit=1)


def test_an_expired_access_token_is_renewed(fake_airflow):
    fake_airflow.version = "3.4.1"
    with AirflowClient(fake_airflow.url, CREDENTIALS) as airflow:
        airflow.get("/dags", limit=1)
        fake_airflow.jwt = "jwt-2"
        assert airflow.get("/dags", limit=1)["total_entries"] == 1
