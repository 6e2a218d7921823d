from datetime import timedelta

import pytest

from dagwatch.api.dependencies import get_current_time

SETTINGS_PATH = "/api/v1/metric-settings"


def get_chart(api, metric, **query):
    items = api.get("/api/v1/metrics", params={"source": "prod", "dag_id": "etl"} | query).json()["items"]
    return next(series for series in items if series["metric"] == metric)


def test_values_are_charted_while_learning_and_while_disabled(harness, api):
    harness.ingest_facts(
        *harness.make_past_runs(3), *harness.make_run(harness.get_time_ago(minutes=20), state="failed")
    )
    duration = get_chart(api, "job_duration")
    assert (duration["is_on"], duration["learning"]) == (False, {"have": 3, "need": 8})
    assert [(point["value"], point["high"]) for point in duration["points"]] == [
        (614000, None),
        (607000, None),
        (600000, None),
    ]
    assert [point["value"] for point in get_chart(api, "execution_status")["points"]] == [1, 1, 1, 0]
    assert [point["value"] for point in get_chart(api, "freshness")["points"]] == [3600_000, 3600_000, 2400_000]


@pytest.mark.both_databases
def test_chart_shows_the_thresholds_of_the_alert_for_any_limit(harness, api):
    harness.ingest_facts(
        *harness.make_past_runs(130, last_start=harness.get_time_ago(hours=2)),
        *harness.make_run(harness.get_time_ago(minutes=50), 2460),
    )
    [alert] = harness.list_alerts()
    for limit in (1, 200):
        point = get_chart(api, "execution_time", task_id="load", limit=limit)["points"][-1]
        assert (point["is_breach"], point["high"]) == (True, round(1000 * alert.details["high"]))
        assert alert.summary == f"Took {point['reason']}"
    assert get_chart(api, "freshness", limit=5)["points"] == get_chart(api, "freshness", limit=200)["points"][-5:]


@pytest.mark.both_databases
def test_narrower_scope_wins_field_by_field(harness, api):
    harness.ingest_facts(harness.make_dag(tags=["finance"]), *harness.make_past_runs(1))
    task_scope = {"source": "prod", "dag_id": "etl", "task_id": "load"}
    for scope, setting in (
        (task_scope, {"max_s": 900}),
        ({"tag": "finance"}, {"sensitivity": "high", "max_s": 50}),
        ({"source": "prod"}, {"sensitivity": "low", "history": 30}),
    ):
        assert api.put(SETTINGS_PATH, params=scope, json={"metrics": {"execution_time": setting}}).status_code == 200
    item = next(
        item for item in api.get(SETTINGS_PATH, params=task_scope).json()["items"] if item["metric"] == "execution_time"
    )
    expected = {"enabled": True, "sensitivity": "high", "history": 30, "min_change_s": 30, "min_s": None, "max_s": 900}
    expected |= dict.fromkeys(["consecutive_failures", "backfills", "holidays"])
    assert (item["effective"], item["inherited"]["max_s"]) == (expected, 50)


def test_changing_enabled_takes_effect_immediately(harness):
    harness.ingest_facts(*harness.make_run(harness.get_time_ago(minutes=10), state="failed"))
    harness.save_settings({"dag_failure": {"enabled": False}, "execution_status": {"enabled": True}}, source="prod")
    harness.save_settings({"task_failure": {"enabled": False}}, source="prod", dag_id="etl", task_id="load")
    assert harness.list_alert_kinds() == ["execution_status"]
    harness.save_settings({}, source="prod", dag_id="etl", task_id="load")
    assert harness.list_alert_kinds() == ["execution_status", "task_failed"]


@pytest.mark.parametrize(
    ("query", "metrics", "status", "message"),
    [
        ("dag_id=etl", {}, 400, "the scope must be"),
        ("source=nope", {}, 404, "no source named"),
        ("source=prod&dag_id=etl&task_id=load", {"freshness": {"enabled": False}}, 400, "narrower than a dag"),
        ("", {"dag_failure": {"max_s": 5}}, 400, "dag_failure has no max_s"),
        ("", {"job_duration": {"min_s": 9, "max_s": 5}}, 422, "above min_s"),
    ],
)
def test_invalid_setting_is_rejected_with_its_cause(harness, api, query, metrics, status, message):
    response = api.put(f"{SETTINGS_PATH}?{query}", json={"metrics": metrics})
    assert response.status_code == status
    assert message in response.text


@pytest.mark.both_databases
def test_preview_counts_alerts_and_saves_nothing(harness, api, app):
    app.dependency_overrides[get_current_time] = lambda: harness.now
    durations = {days: 1500 if days in (10, 30, 50, 95) else 600 for days in range(1, 120)}
    harness.ingest_facts(
        *(
            fact
            for days, duration_s in durations.items()
            for fact in harness.make_run(harness.now - timedelta(days=days), duration_s)
        )
    )
    scope = {"source": "prod", "dag_id": "etl"}
    body = {"metrics": {"job_duration": {"enabled": True}, "execution_time": {"max_s": 2000}}}
    preview = api.post(f"{SETTINGS_PATH}/preview", params=scope, json=body).json()
    assert preview["summary"] == "This would have raised 6 alerts in 90 days (now: 6)."
    counts = {item["metric"]: (item["alerts_now"], item["alerts_after"]) for item in preview["items"]}
    assert (counts["job_duration"], counts["execution_time"], counts["overrun"]) == ((0, 3), (3, 0), (3, 3))
    assert not get_chart(api, "job_duration")["is_on"]


def test_save_with_an_outdated_version_is_a_conflict(api):
    def save_rule(metric, version, **scope):
        body = {"metrics": {metric: {"enabled": False}}, "version": version}
        return api.put("/api/v1/metric-settings", params=scope, json=body)

    version = api.get("/api/v1/metric-settings").json()["version"]
    saved_version = save_rule("creep", version).json()["version"]
    assert save_rule("overrun", version).status_code == 409
    assert list(api.get("/api/v1/metric-settings/all").json()["items"][0]["metrics"]) == ["creep"]
    assert save_rule("overrun", version, tag="finance").status_code == 200
    assert save_rule("overrun", saved_version).status_code == 200
