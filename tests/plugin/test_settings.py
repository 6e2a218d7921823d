import os
from types import SimpleNamespace

import pytest
from dagwatch_airflow import settings
from dagwatch_airflow.settings import Options, SettingsError, load_settings, parse_size


@pytest.fixture
def airflow_store(monkeypatch):
    """A dict that replaces Airflow's Variables and Connections."""
    values = {}
    for name in [name for name in os.environ if name.startswith("DAGWATCH_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(settings, "_get_variable", lambda key, in_task: values.get(key))
    monkeypatch.setattr(settings, "find_connection", lambda conn_id, in_task: values.get(conn_id))
    return values


def build_connection(**fields):
    defaults = {"conn_type": "generic", "host": None, "port": None, "schema": None, "password": "t", "extra": None}
    return SimpleNamespace(**defaults | fields)


def test_precedence_is_environment_then_variables_then_connection(airflow_store, monkeypatch):
    assert load_settings() is None
    airflow_store["dagwatch"] = build_connection(host="https://c", extra='{"full_logs": true, "exclude": "c*"}')
    assert (load_settings().url, load_settings().options.full_logs) == ("https://c", True)
    airflow_store.update(dagwatch_url=" https://v/ \n", dagwatch_options='{"exclude": ["v*", "w*"]}')
    assert (load_settings().url, load_settings().token, load_settings().options.exclude) == (
        "https://v",
        "t",
        ("v*", "w*"),
    )
    monkeypatch.setenv("DAGWATCH_URL", "https://e")
    monkeypatch.setenv("DAGWATCH_EXCLUDE", "a*, b*")
    assert (load_settings().url, load_settings().options.exclude) == ("https://e", ("a*", "b*"))
    assert load_settings().origins["token"] == "the Connection dagwatch"


@pytest.mark.parametrize(
    ("fields", "url"),
    [
        ({"host": "dw.test"}, "https://dw.test"),
        ({"host": "dw.test", "conn_type": "http", "port": 8700}, "http://dw.test:8700"),
        ({"host": "dw.test", "conn_type": "http", "schema": "https"}, "https://dw.test"),
        ({"host": "dw.test", "conn_type": "https", "schema": "prefix"}, "https://dw.test/prefix"),
        ({"host": "http://dw.test/prefix/", "port": 8700}, "http://dw.test:8700/prefix"),
        ({"host": "http://dw.test:8700", "port": 8700}, "http://dw.test:8700"),
    ],
)
def test_url_is_built_from_any_combination_of_connection_fields(airflow_store, monkeypatch, fields, url):
    monkeypatch.setenv("DAGWATCH_CONNECTION", "other")
    airflow_store["other"] = build_connection(**fields)
    assert load_settings().url == url


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"dagwatch_token": None}, "URL is set in the Variable dagwatch_url, but no token"),
        ({"dagwatch_url": "dw.test:8700"}, "must look like https://"),
        ({"dagwatch_token": "Bearer s3cret"}, "contains a space"),
        ({"dagwatch_options": "exclude=a"}, "must be a JSON object"),
        ({"dagwatch_options": '{"exclud": "a"}'}, "Unknown option 'exclud'"),
        ({"dagwatch_options": '{"full_logs": "maybe"}'}, "full_logs in the Variable dagwatch_options"),
        ({"dagwatch_options": '{"memory_limit": 2048}'}, "number and a unit"),
    ],
)
def test_error_names_the_invalid_setting_and_omits_the_token(airflow_store, values, message):
    airflow_store.update({"dagwatch_url": "https://dw.test", "dagwatch_token": "s3cret"} | values)
    with pytest.raises(SettingsError, match=message) as raised:
        load_settings()
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "size"), [("2GiB", 2**31), ("1.5 gb", 15 * 10**8), ("512Mi", 2**29), ("512M", 512 * 10**6), ("Off", 0)]
)
def test_sizes_are_parsed_as_in_kubernetes(text, size):
    assert parse_size(text) == size


def test_exclude_takes_precedence_over_include():
    options = Options(include=("sales_*",), exclude=("*_tmp",))
    assert [options.includes_dag(name) for name in ("sales_eu", "sales_tmp", "hr")] == [True, False, False]
