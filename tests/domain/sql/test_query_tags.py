import pytest

from dagwatch.domain.sql.query_tags import TaskReference, build_task_references
from tests.query_history.tags import read_tag


@pytest.mark.parametrize(
    ("native_tag", "sql", "run"),
    [
        ('{"dag_id": "sales", "task_id": "g.load", "run_id": "r"}', "", "r"),
        ('{"AIRFLOW_DAG_ID": "sales", "task_name": "g.load", "dag_run_id": "r"}', "", "r"),
        ("{'dag_id': 'sales', 'task_id': 'g.load', 'run_id': 'r', 'started': None}", "", "r"),
        (r"airflow_dag_id:sales,airflow_task_id:g.load,airflow_run_id:a\:b", "", "a:b"),
        ("nightly", "SELECT 1 /*dag_id='sales',run_id='a%3Ab',task_id='g.load'*/;", "a:b"),
        (None, '/* {"app": "dbt", "airflow": {"dag": "sales", "task": "g.load"}} */ SELECT 1', None),
        (None, '-- {"dag_id": "sales", "task_id": "g.load"}\nSELECT 1', None),
    ],
)
def test_third_party_tag_formats_are_parsed(native_tag, sql, run):
    tag = read_tag(native_tag, sql, "postgres")
    assert (tag.task_reference, tag.run) == (TaskReference("ids", None, "sales", "g.load"), run)


def test_airflows_bigquery_labels_are_lossy():
    task_reference = read_tag({"airflow-dag": "sales", "airflow-task": "g-load"}).task_reference
    assert task_reference in build_task_references("prod", "Sales", "g.Load")
    assert task_reference in build_task_references("prod", "sales", "g-load")


@pytest.mark.parametrize(
    ("native_tag", "sql"),
    [
        ("psql", "SELECT '/* dag_id=a,task_id=b */'"),
        ('{"dag_id": "a"}', '/* {"app": "dbt", "node_id": "model.dag"} */ SELECT 1'),
        ("{dag" + "[" * 5000 + "}", ""),
        ("dw-nonsense", ""),
    ],
    ids=range(4),
)
def test_unrelated_text_is_not_a_tag(native_tag, sql):
    assert read_tag(native_tag, sql, "postgres") is None
