from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dagwatch import worker
from dagwatch.domain.facts import Dag, Run, Try, TryDetail
from tests.conftest import create_auth_headers

NOW = datetime.now(UTC)


def make_run(dag_id, run_id, state, minutes_ago):
    start = NOW - timedelta(minutes=minutes_ago)
    times = {"observed_at": NOW, "started_at": start, "ended_at": start + timedelta(seconds=90)}
    key = {"dag_id": dag_id, "run_id": run_id, "task_id": "load", "try_number": 1}
    return [
        Dag(observed_at=NOW, dag_id=dag_id),
        Run(dag_id=dag_id, run_id=run_id, state=state, run_after=start, **times),
        Try(**key, state=state, **times),
        *([TryDetail(observed_at=NOW, **key, error="exit code 1")] if state == "failed" else []),
    ]


def get_incidents(api, **params):
    return api.get("/api/v1/incidents", params=params).raise_for_status().json()


def test_a_failure_opens_an_incident_that_the_next_success_resolves(api, ingest_facts):
    ingest_facts(*make_run("a/b+c", "r+1", "failed", 10))
    (incident,) = get_incidents(api, status="open")["items"]
    assert [
        tuple(alert[field] for field in ("kind", "source", "dag_id", "task_id", "run_id"))
        for alert in incident["alerts"]
    ] == [
        ("task_failed", "prod", "a/b+c", "load", "r+1"),
        ("dag_failed", "prod", "a/b+c", None, "r+1"),
    ]
    ingest_facts(*make_run("a/b+c", "r+2", "success", 5))
    assert get_incidents(api, status="open")["items"] == []
    assert api.get(f"/api/v1/incidents/{incident['id']}").json()["status"] == "resolved"
    assert api.get("/api/v1/incidents/999").status_code == 404


@pytest.mark.both_databases
def test_incidents_are_filtered_and_paginated(api, ingest_facts):
    ingest_facts(*[fact for dag_id in "abc" for fact in make_run(dag_id, "r1", "failed", 10)])
    first_page = get_incidents(api, limit=2)
    second_page = get_incidents(api, limit=2, cursor=first_page["next"])
    assert sorted(item["alerts"][0]["dag_id"] for item in first_page["items"] + second_page["items"]) == ["a", "b", "c"]
    assert [item["title"] for item in get_incidents(api, source="prod", dag_id="b")["items"]] == ["load in b failed"]
    assert get_incidents(api, kind="missed_run")["items"] == []
    alerting_dags = api.get("/api/v1/alerting-dags").json()["items"]
    assert [(item["dag_id"], item["kind"]) for item in alerting_dags] == [(dag_id, "task_failed") for dag_id in "abc"]


def test_a_user_acknowledges_annotates_silences_and_resolves_an_incident(api, ingest_facts):
    ingest_facts(*make_run("orders", "r1", "failed", 10))
    path = f"/api/v1/incidents/{get_incidents(api)['items'][0]['id']}"
    assert api.post(f"{path}/acknowledge").json()["acknowledged_by"]
    assert api.post(f"{path}/notes", json={"text": " "}).status_code == 422
    api.post(f"{path}/notes", json={"text": "Rerunning"})
    assert "future" in api.post(f"{path}/silence", json={"ends_at": NOW.isoformat()}).json()["detail"]
    assert api.post(f"{path}/silence", json={"ends_at": (NOW + timedelta(days=1)).isoformat()}).json()["is_silenced"]
    detail = api.post(f"{path}/resolve").json()
    kinds = [entry["kind"] for entry in detail["timeline"] if entry["actor"]]
    assert (detail["status"], kinds) == ("resolved", ["acknowledged", "note", "silenced", "resolved"])
    assert api.post(f"{path}/acknowledge").status_code == 409


def test_silences_are_added_listed_and_ended(api):
    body = {"match": {"tags": "finance"}, "ends_at": (NOW + timedelta(days=1)).isoformat()}
    silence = api.post("/api/v1/silences", json=body).json()
    assert [item["match"]["tags"] for item in api.get("/api/v1/silences").json()["items"]] == [["finance"]]
    assert api.post("/api/v1/silences", json=body | {"match": {"tag": "finance"}}).status_code == 422
    api.delete(f"/api/v1/silences/{silence['id']}")
    assert api.get("/api/v1/silences").json()["items"] == []


def test_a_channels_secrets_are_preserved_and_never_returned(api, receiver):
    body = {"name": "hook", "type": "webhook", "url": f"{receiver.url}/t0ken", "secret": "s3cret"}
    assert "secret" in api.post("/api/v1/channels", json=body | {"secret": ""}).json()["detail"]
    assert "Apprise" in api.post("/api/v1/channels", json={"name": "x", "url": "nonsense"}).json()["detail"]
    responses = [api.post("/api/v1/channels", json=body).raise_for_status()]
    assert api.post("/api/v1/channels", json=body).status_code == 409
    responses.append(api.put("/api/v1/channels", json={"name": "hook", "type": "webhook"}).raise_for_status())
    api.post("/api/v1/channels/test", params={"name": "hook"}).raise_for_status()
    assert [message["event"] for message in receiver.received] == ["test"]
    responses += [api.get(f"/api/v1/{name}").raise_for_status() for name in ("channels", "deliveries", "audit")]
    assert not any("t0ken" in response.text or "s3cret" in response.text for response in responses)


def test_a_channel_that_a_route_uses_is_not_removed(api, receiver):
    api.post("/api/v1/channels", json={"name": "chat", "url": f"json://{receiver.address}"})
    assert "'chta'" in api.post("/api/v1/routes", json={"name": "all", "channels": ["chta"]}).json()["detail"]
    api.post("/api/v1/routes", json={"name": "all", "channels": ["chat"]}).raise_for_status()
    assert api.delete("/api/v1/channels", params={"name": "chat"}).status_code == 409
    api.delete("/api/v1/routes", params={"name": "all"}).raise_for_status()
    api.delete("/api/v1/channels", params={"name": "chat"}).raise_for_status()


def test_any_tool_can_post_a_check(api, db, source):
    result = {"dataset": {"namespace": "postgres://db", "name": "shop.public.orders"}, "name": "rows"}
    for passed, count in ((False, 1), (True, 0)):
        body = result | {"passed": passed, "message": "password=hunter2 got 0 rows"}
        api.post("/api/v1/source/checks", json=body, headers=create_auth_headers(db, source=source)).raise_for_status()
        worker.drain_jobs(db, datetime.now(UTC))
        assert [item["error"] for item in get_incidents(api, status="open")["items"]] == [
            "password=*** got 0 rows"
        ] * count


@pytest.mark.both_databases
def test_prometheus_metrics_cover_dags_and_dagwatch(api, ingest_facts):
    dag_id = 'odd "name"\n'
    ingest_facts(*make_run(dag_id, "r1", "success", 20), *make_run(dag_id, "r2", "failed", 10))
    ingest_facts(Run(observed_at=NOW, dag_id=dag_id, run_id="r3", state="running"))
    families = text_string_to_metric_families(api.get("/metrics").raise_for_status().text)
    values = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert values["dagwatch_dag_last_run_success", dag_id, "prod"] == 0
    assert values["dagwatch_dag_last_run_duration_seconds", dag_id, "prod"] == 90
    assert values["dagwatch_dag_last_success_timestamp_seconds", dag_id, "prod"] == pytest.approx(
        NOW.timestamp() - 1110, abs=0.01
    )
    assert values["dagwatch_runs_active", "prod", "running"] == 1
    assert values["dagwatch_incidents_open", "page"] == 1
    assert ("dagwatch_work_delay_seconds",) in values
    assert api.get("/metrics", headers={"Authorization": ""}).status_code == 401
