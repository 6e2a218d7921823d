import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dagwatch.alerts.notifications.channels import list_routes
from dagwatch.catalog.sources import get_source, list_sources, load_credentials
from dagwatch.cli.commands import config as commands
from dagwatch.config.apply import apply_document
from dagwatch.config.export import export_document
from dagwatch.config.yaml_loader import Document
from dagwatch.domain.errors import DagwatchError

EXAMPLE = re.search(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/as-code.md").read_text(), re.DOTALL)[1]
SECRETS = {
    "AIRFLOW_PASSWORD": "007: ${x} #1",
    "SLACK_URL": "slack://T1/B1/abcdef",
    "HOOK_URL": "https://hooks.example.com/t0ken",
    "HOOK_SECRET": "s3cret",
}


def apply_yaml(db, text, environment=SECRETS, **options):
    with db.write() as conn:
        document = Document("d.yaml", text if isinstance(text, bytes) else text.encode(), environment)
        return apply_document(conn, document, datetime.now(UTC), **options)


def export_yaml(db):
    with db.read() as conn:
        return export_document(conn)


@pytest.mark.both_databases
def test_the_documented_file_applies_once_and_its_export_changes_nothing(db):
    assert "add source prod" in apply_yaml(db, EXAMPLE)
    assert apply_yaml(db, EXAMPLE) == []
    assert not any(secret in export_yaml(db) for secret in SECRETS.values())
    assert apply_yaml(db, export_yaml(db), {}, prune=True) == []
    with db.read() as conn:
        assert load_credentials(conn, get_source(conn, "prod")).password == SECRETS["AIRFLOW_PASSWORD"]


def test_an_export_rebuilds_another_installation_given_its_variables(db, create_database):
    apply_yaml(db, EXAMPLE + "  - {name: '$${odd} $$${x}', channels: [data-team], match: {tags: [2024, no]}}\n")
    other_db = create_database()
    with pytest.raises(DagwatchError, match=r"sources\[0\].password: it is empty"):
        apply_yaml(other_db, export_yaml(db), {})
    variables = re.findall(r"\$\{(\w+):-\}", export_yaml(db))
    environment = {name: SECRETS["SLACK_URL" if "DATA_TEAM" in name else "HOOK_URL"] for name in variables}
    apply_yaml(other_db, export_yaml(db), environment)
    assert export_yaml(other_db) == export_yaml(db)
    with other_db.read() as conn:
        assert {route.name: route.match.tags for route in list_routes(conn)}["${odd} $${x}"] == ["2024", "no"]


def test_changes_are_reported_and_only_prune_removes_items(db):
    apply_yaml(db, EXAMPLE)
    assert apply_yaml(db, EXAMPLE, SECRETS | {"AIRFLOW_PASSWORD": "new"}) == ["change source prod: password"]
    assert apply_yaml(db, "sources: []\nroutes: []") == []
    assert apply_yaml(db, "sources: []\nroutes: []", prune=True) == ["remove route finance"]


def test_a_byte_order_mark_and_windows_line_endings_parse_identically(db):
    apply_yaml(db, EXAMPLE)
    assert apply_yaml(db, f"---\n{EXAMPLE}\n\n".replace("\n", "\r\n").encode("utf-8-sig")) == []


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_rejected(db, encoding):
    with pytest.raises(DagwatchError, match=r"d.yaml is not UTF-8 text \(line 1\). Save it as UTF-8."):
        apply_yaml(db, "sources: [{name: größe}]".encode(encoding))


def test_a_no_break_space_becomes_a_space_in_a_name_but_not_in_a_password(db):
    text = """
    sources: [{name: eu~prod, url: 'http://h', username: ana, password: a~b}]
    warehouses: [{name: eu~dwh, kind: export, namespace: 'snowflake://a', source: eu~prod}]
    deadlines: [{name: daily~report, at: '08:00', source: eu prod, dag_id: etl}]
    channels: [{name: team, url: 'slack://T1/B1/abcdef'}]
    routes: [{name: eu, match: {sources: [eu~prod]}, channels: [team]}]
    """.replace("~", "\xa0")
    assert {"add source eu prod", "add warehouse eu dwh", "add deadline daily report"} <= set(apply_yaml(db, text))
    assert apply_yaml(db, text) == []
    with db.read() as conn:
        assert load_credentials(conn, get_source(conn, "eu prod")).password == "a\xa0b"
        assert list_routes(conn)[0].match.sources == ["eu prod"]


def test_anchors_share_settings(db):
    apply_yaml(db, "sources:\n- &usual {name: a, poll_s: 60}\n- {<<: *usual, name: b}")
    with db.read() as conn:
        assert [(source.name, source.options.poll_s) for source in list_sources(conn)] == [("a", 60), ("b", 60)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "The file sets nothing"),
        ("chanels: []", "line 1: chanels: there is no such key; did you mean channels?"),
        ("sources:\n  name: a", "line 1: sources: this should be a list"),
        ("sources:\n- name: a\n  pol_s: 3", "line 3: sources[0].pol_s: there is no such key; did you mean poll_s?"),
        ("sources:\n- name: a\n  poll_s: soon", "line 3: sources[0].poll_s: Input should be a valid integer"),
        ("sources:\n- name: a\n  name: b", "line 3: sources[0].name: this key is given twice"),
        ("sources:\n- name: a\n- name: a", "line 3: sources[1]: the source a is given twice"),
        ("sources:\n- name: a\n  token: ${NOPE}", "line 3: sources[0].token: the environment variable NOPE is not"),
        ("sources:\n- {name: a, url: 'http://h', password: hunter2}", "sources[0]: Give either a username and"),
        ("sources:\n- name: a\n  password: 'hunter2\n", "this is not valid YAML"),
        ("sources:\n- name:\xa0a", "line 2: sources[0]: this should be `key: value` pairs, with a plain space"),
        ("sources:\n- name:\xa0a\n  poll_s: 60", "line 2: replace the no-break space with a space"),
        ("sources:\n- name: \x1b[32ma", "line 2: YAML does not allow U+001B"),
        ("sources: &loop [*loop]", "20 levels"),
        ("channels:\n- name: a\n  url: hunter2", "line 3: channels[0].url: Apprise does not recognise"),
        ("sources: [{name: a}]\nroutes:\n- name: r\n  channels: b", "line 4: routes[0].channels: there is no channel"),
        ("metric_settings:\n- metrics:\n    freshnes: {}", "line 3: metric_settings[0].metrics.freshnes: Input should"),
    ],
)
def test_an_error_names_its_key_and_changes_nothing(db, text, message):
    original_yaml = export_yaml(db)
    with pytest.raises(DagwatchError, match=re.escape(message)) as error_info:
        apply_yaml(db, text)
    assert "hunter2" not in str(error_info.value)
    assert export_yaml(db) == original_yaml


def test_a_dry_run_reports_changes_without_applying_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DAGWATCH_HOME", str(tmp_path))
    monkeypatch.delenv("DAGWATCH_DATABASE_URL", raising=False)
    file = tmp_path / "dagwatch.yaml"
    file.write_text("sources: [{name: prod}]")
    for is_dry_run in (True, False, False):
        commands.apply_settings(file, dry_run=is_dry_run)
    assert capsys.readouterr().out == "Would add source prod\nAdded source prod\nNothing to change.\n"


def test_pruning_deadlines_and_alert_rules_follows_the_lock_order(db):
    apply_yaml(db, EXAMPLE + "deadlines: [{name: report, at: '08:00', source: prod, dag_id: etl}]")
    changes = apply_yaml(db, "metric_settings: []\ndeadlines: []", prune=True)
    assert {change.split()[1] for change in changes} == {"metric", "deadline"}
