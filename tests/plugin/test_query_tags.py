import json
import re
import sqlite3
import sys
from types import SimpleNamespace

import pytest
import sqlglot
from dagwatch_airflow.task import query_tags as tags_module
from dagwatch_airflow.task.import_hooks import register_import_callback
from dagwatch_airflow.task.query_tags import QueryTags
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwatch.domain.sql.query_tags import build_task_references, compute_run_digest
from tests.query_history.tags import read_tag

TRY_KEY = {"dag_id": "sales.eu", "task_id": "g.Load", "run_id": "run+1", "try_number": 2, "map_index": -1}
TAGS = QueryTags("prod", TRY_KEY)
ids = st.text(min_size=1, max_size=40) | st.sampled_from(
    ["*/ drop table t; --", "%s %(a)s ?", "'!21", "\\'; --", "x" * 250]
)


def connect_to_snowflake(tags, connection):
    hook = type("SnowflakeHook", (), {"get_conn": lambda self: connection})
    tags_module._patch_snowflake_hook(SimpleNamespace(SnowflakeHook=hook), tags)
    return hook().get_conn()


def get_tag_after_connecting(tags, tag):
    """Returns QUERY_TAG after connecting to a fake session, which parses the literal in the Snowflake dialect."""
    tag_history = [tag]

    def execute_sql(sql):
        if sql.startswith("ALTER SESSION SET QUERY_TAG = "):
            (literal,) = sqlglot.tokenize(sql.partition("=")[2], read="snowflake")
            tag_history.append(literal.text)

    cursor = SimpleNamespace(execute=execute_sql, fetchone=lambda: ("QUERY_TAG", tag, "", "USER"), close=lambda: None)
    connect_to_snowflake(tags, SimpleNamespace(cursor=lambda: cursor))
    return tag_history[-1]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(source=st.none() | ids, dag_id=ids, task_id=ids, run_id=ids, map_index=st.integers(-1, 10**6))
def test_server_parses_every_tag_and_no_id_alters_the_statement(source, dag_id, task_id, run_id, map_index):
    tags = QueryTags(source, TRY_KEY | {"dag_id": dag_id, "task_id": task_id, "run_id": run_id, "map_index": map_index})
    assert re.fullmatch(r"[a-z0-9-]{1,63}", tags.format_short_tag())
    parsed_tags = [
        read_tag(tags.format_short_tag()),
        read_tag(get_tag_after_connecting(tags, "")),
        read_tag(tags.add_job_label({})["labels"]),
    ]
    for conn_type in ("postgres", "snowflake"):
        sql = tags.add_comment("select ? -- why\n;", conn_type)
        assert "%" not in sql
        assert sqlite3.connect(":memory:").execute(sql, [7]).fetchall() == [(7,)]
        parsed_tags.append(read_tag(None, sql, conn_type))
    for tag in parsed_tags:
        assert tag.task_reference in build_task_references(source or "any", dag_id, task_id)
        assert tag.run == (compute_run_digest(run_id) if tag.task_reference.encoding == "digest" else run_id)
        assert (tag.try_number, tag.map_index) == ("2", str(map_index))


@pytest.mark.parametrize("sql", ["", "-- nothing", "PUT file://a @b", "/*+ SeqScan(t) */ select 1", "select 1; -- end"])
def test_comment_is_omitted_where_it_could_change_behavior(sql):
    assert TAGS.add_comment(sql, "snowflake") == sql


def test_user_defined_tags_are_preserved():
    for unmergeable_tag in ("finance", "[1]", json.dumps({"a": "x" * 1980})):
        assert get_tag_after_connecting(TAGS, unmergeable_tag) == unmergeable_tag
    merged_tag = get_tag_after_connecting(TAGS, '{"team": "finance"}')
    assert json.loads(merged_tag) == {"team": "finance", "dagwatch_source": "prod", **TRY_KEY}
    conflicting_tag = get_tag_after_connecting(TAGS, '{"dag_id": "mine"}')
    assert json.loads(conflicting_tag) == {"dag_id": "mine", "dagwatch": TAGS.format_short_tag()}
    assert TAGS.add_job_label({"labels": {"dagwatch": "mine"}}) == {"labels": {"dagwatch": "mine"}}
    full_configuration = {"labels": {f"k{number}": "v" for number in range(64)}}
    assert TAGS.add_job_label(full_configuration) == full_configuration


def test_connection_is_returned_even_if_tagging_fails():
    connection = SimpleNamespace(cursor=lambda: 1 / 0)
    assert connect_to_snowflake(TAGS, connection) is connection


def test_exception_in_an_import_callback_does_not_fail_the_import(tmp_path, monkeypatch):
    (tmp_path / "late_provider.py").write_text("value = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    register_import_callback("late_provider", lambda module: module.missing)
    register_import_callback("late_provider", lambda module: setattr(module, "value", module.value + 1))
    import late_provider

    assert late_provider.value == 2
