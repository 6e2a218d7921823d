from dagwatch_airflow.task.query_tags import QueryTags
from hypothesis import given
from hypothesis import strategies as st

from dagwatch.domain.sql.query_tags import build_task_references, compute_run_digest
from dagwatch.domain.sql.session_analysis import analyze_sql
from tests.query_history.tags import read_tag

ids = st.text("a.é%!'\"*/\\{}\n-, 雪", min_size=1, max_size=12)


@given(st.none() | ids, ids, ids, ids, st.integers(-1, 2**31 - 1))
def test_server_parses_every_tag_format_that_the_plugin_writes(source, dag_id, task_id, run_id, map_index):
    tags = QueryTags(
        source, {"dag_id": dag_id, "task_id": task_id, "run_id": run_id, "try_number": 2, "map_index": map_index}
    )
    sql_by_dialect = {
        dialect: tags.add_comment("DELETE FROM t;", dialect) for dialect in ("postgres", "snowflake", "mysql")
    }
    for tag in (
        read_tag(tags.format_short_tag()),
        read_tag(tags.merge_query_tag('{"team": "x"}')),
        read_tag(tags.merge_query_tag('{"dag_id": "theirs"}')),
        read_tag(tags.add_job_label({})["labels"]),
        *(read_tag(None, sql, dialect) for dialect, sql in sql_by_dialect.items()),
    ):
        assert tag.task_reference in build_task_references(source or "any", dag_id, task_id)
        assert tag.run in (run_id, compute_run_digest(run_id))
        assert (tag.try_number, tag.map_index) == ("2", str(map_index))
    assert all([*analyze_sql(sql, dialect).writes.values()] == ["t"] for dialect, sql in sql_by_dialect.items())
