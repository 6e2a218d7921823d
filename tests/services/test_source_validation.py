"""The API, the CLI and YAML validate a source in the same way."""

import json

import pytest

from dagwatch.catalog.sources import list_sources
from dagwatch.db.tables.sources import sources
from tests.ingestion.pull.command import run_dagwatch

INVALID_CERTIFICATE = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"


@pytest.fixture(params=["api", "cli", "yaml"])
def save_source(request, api, db, tmp_path, monkeypatch):
    """Return a function that adds or edits source "prod", and returns the response or error text."""
    monkeypatch.setattr("dagwatch.cli.commands.source._probe_source", lambda *_: None)
    monkeypatch.setattr("dagwatch.cli.commands.source._print_probe_result", lambda _: None)
    file = tmp_path / "input"

    def save_source(url, **options):
        is_new = not list_stored_urls(db)
        if request.param == "api":
            body = {"url": url, "options": options}
            if is_new:
                return api.post("/api/v1/sources", json=body | {"name": "prod"}).text
            return api.patch("/api/v1/sources?name=prod", json=body).text
        if request.param == "cli":
            file.write_text(options.get("ca_certificate", ""))
            ca_arguments = ["--ca-file", file] if options else []
            return run_dagwatch("source", "add" if is_new else "edit", "prod", "--url", url, *ca_arguments, db=db).err
        file.write_text(json.dumps({"sources": [{"name": "prod", "url": url, **options}]}))
        return run_dagwatch("apply", file, db=db).err

    return save_source


def list_stored_urls(db):
    with db.read() as conn:
        return [source.url for source in list_sources(conn)]


def test_the_url_of_a_page_is_reduced_to_the_base_url(save_source, db):
    save_source("https://airflow.example.com/home")
    assert list_stored_urls(db) == ["https://airflow.example.com"]
    save_source("https://airflow.example.com/team/dags/etl/grid")
    assert list_stored_urls(db) == ["https://airflow.example.com/team"]


def test_an_invalid_certificate_is_rejected(save_source, db):
    assert "must be PEM text" in save_source("https://airflow.example.com", ca_certificate=INVALID_CERTIFICATE)
    assert list_stored_urls(db) == []
    save_source("https://airflow.example.com")
    assert "must be PEM text" in save_source("https://other.example.com", ca_certificate=INVALID_CERTIFICATE)
    assert list_stored_urls(db) == ["https://airflow.example.com"]


def test_an_invalid_host_name_is_rejected(save_source, db):
    assert "The URL is not valid" in save_source("https://airflow..example.com")
    assert list_stored_urls(db) == []


def test_invalid_values_that_are_already_stored_can_be_listed_exported_and_corrected(api, db, source):
    url = "https://airflow.example.com/home"
    with db.write() as conn:
        conn.execute(sources.update().values(url=url, options={"ca_certificate": "not PEM"}))
    assert api.get("/api/v1/sources").json()["items"][0]["url"] == url
    assert url in run_dagwatch("source", "list", db=db).out
    exported_yaml = run_dagwatch("export", db=db).out
    assert (url in exported_yaml, "not PEM" in exported_yaml) == (True, True)
    edited = api.patch("/api/v1/sources?name=prod", json={"options": {"ca_certificate": None}}).json()
    assert (edited["url"], edited["options"]["ca_certificate"]) == ("https://airflow.example.com", None)
