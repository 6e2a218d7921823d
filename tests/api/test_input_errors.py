"""An error response names the invalid field, and has a sentence for it beside `detail`."""

import pytest

FUTURE = "2999-01-01T00:00:00Z"
POSTGRES = {"kind": "postgres", "host": "db", "database": "shop"}
DEADLINE = {"name": "a", "at": "08:00"}


@pytest.mark.parametrize(
    ("path", "body", "field", "message"),
    [
        ("groups", {}, "name", "Enter a value."),
        ("groups", {"name": 1}, "name", "Enter text."),
        ("groups", {"name": "a", "size": 1}, "size", "Unknown field."),
        ("channels", {"name": " "}, "name", "Enter a value."),
        ("channels", {"name": "a\tb"}, "name", "Remove the control characters, such as tabs."),
        ("channels", {"name": "a", "url": "x" * 4001}, "url", "Enter at most 4,000 characters."),
        ("channels", {"name": "a", "type": "fax"}, "type", "Enter one of 'apprise' or 'webhook'."),
        ("channels", {"name": "a"}, "url", "A new channel requires a URL."),
        ("routes", {"name": "a", "channels": []}, "channels", "Enter a value."),
        (
            "silences",
            {"ends_at": FUTURE, "match": {"dags": ["a", "x" * 501]}},
            "match.dags.1",
            "Value 2: Enter at most 500 characters.",
        ),
        (
            "tokens",
            {"name": "a", "expires_at": "soon"},
            "expires_at",
            "Enter a valid date and time, with a four-digit year.",
        ),
        ("tokens", {"name": "a", "expires_at": FUTURE[:-1]}, "expires_at", "Enter a time with a UTC offset."),
        ("sources", {"name": "a", "options": {"poll_s": 10**6}}, "options.poll_s", "Enter 86,400 or less."),
        ("sources", {"name": "a", "options": {"runs": 1.5}}, "options.runs", "Enter a whole number."),
        (
            "sources",
            {"name": "a", "options": {"web_url": "x"}},
            "options.web_url",
            "The URL must look like https://airflow.example.com.",
        ),
        ("warehouses", {"name": "a", "settings": POSTGRES | {"host": None}}, "settings.host", "Enter a value."),
        (
            "warehouses",
            {"name": "a", "settings": POSTGRES | {"source": "x"}},
            "settings.source",
            "There is no source named 'x'.",
        ),
        ("deadlines", DEADLINE | {"dataset": {"namespace": "", "name": "a"}}, "dataset.namespace", "Enter a value."),
        ("deadlines", DEADLINE, None, "Enter either a source and a DAG, or a dataset."),
    ],
)
def test_error_has_the_field_and_a_sentence(api, path, body, field, message):
    assert api.post(f"/api/v1/{path}", json=body).json()["errors"] == [{"field": field, "message": message}]


def test_detail_names_the_fields_for_scripts(api):
    response = api.put("/api/v1/metric-settings", json={"metrics": {"queue_time": {"max_s": 0}}})
    assert response.status_code == 422
    assert response.json() == {
        "detail": "metrics.queue_time: max_s must be above zero and above min_s",
        "errors": [{"field": "metrics.queue_time.max_s", "message": "The upper limit must be above zero."}],
    }


def test_invalid_json_has_no_field(api):
    response = api.post("/api/v1/groups", content="{", headers={"Content-Type": "application/json"})
    assert [error["field"] for error in response.json()["errors"]] == [None]
