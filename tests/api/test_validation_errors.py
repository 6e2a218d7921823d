"""A validation error names the environment variable, JSON field or option that the user supplied."""

import pytest

from dagwatch.domain.errors import DagwatchError
from dagwatch.settings import load_settings
from tests.ingestion.pull.command import run_dagwatch


def test_a_setting_is_named_by_its_variable(monkeypatch):
    monkeypatch.setenv("DAGWATCH_PUBLIC_URL", "dagwatch.example")
    with pytest.raises(DagwatchError, match=r"^DAGWATCH_PUBLIC_URL: it must start with http"):
        load_settings()


def test_a_field_is_named_by_its_path(api):
    response = api.post("/api/v1/deadlines", json={"name": "report", "at": "noon", "source": "prod", "dag_id": "sales"})
    assert (response.status_code, response.json()["detail"]) == (422, "at: give a time of day, such as 08:00")


@pytest.mark.parametrize(
    ("arguments", "expected_prefix"),
    [
        ("source add prod --poll 0", "--poll: Input should be"),
        ("run clear prod sales first --task load --map-index=-2", "--map-index: Input should be"),
        ("warehouse add shop --kind export", "a warehouse of kind export needs namespace."),
    ],
)
def test_an_option_is_named_as_it_is_typed(db, arguments, expected_prefix):
    assert run_dagwatch(*arguments.split(), db=db).err.startswith(f"Error: {expected_prefix}")
