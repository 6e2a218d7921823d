"""Commands work on a database. With DAGWATCH_URL set, they must not act on one that no server uses."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from dagwatch.auth import sessions
from tests.ingestion.pull.command import run_dagwatch


@pytest.fixture
def settings_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGWATCH_URL", "http://127.0.0.1:9")
    (file := tmp_path / "settings.yaml").write_text("sources: [{name: prod}]")
    return file


@pytest.mark.parametrize("command", ["apply FILE", "export", "source add prod", "user invite ana", "token list"])
def test_no_database_is_created(settings_file, tmp_path, command):
    missing_db = SimpleNamespace(settings=SimpleNamespace(home=tmp_path / "home"))
    result = run_dagwatch(*(settings_file if word == "FILE" else word for word in command.split()), db=missing_db)
    assert (result.code, result.out, (tmp_path / "home").exists()) == (1, "", False)
    assert result.err.startswith("Error: DAGWATCH_URL is set")


def test_an_existing_database_is_used_only_if_a_server_has_used_it(settings_file, db):
    assert run_dagwatch("apply", settings_file, db=db).code == 1
    with db.write() as conn:
        sessions.issue_token(conn, "welcome", None, datetime.now(UTC))
    result = run_dagwatch("apply", settings_file, db=db)
    assert (result.out, str(db.settings.home) in result.err) == ("Added source prod\n", True)
