import pytest

from dagwatch.dag_analysis.directory import scan_directory
from dagwatch.domain.errors import DagwatchError

FILES = {"a.py", "b.py", "old/a.py", "old/b.py", "team/old/a.py"}
SOURCE = """
from airflow import DAG
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
TriggerDagRunOperator(task_id="t", trigger_dag_id="d", dag=DAG("d"))
"""


@pytest.fixture
def dags_directory(tmp_path):
    for name in FILES:
        file = tmp_path / "dags" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(SOURCE)
    return tmp_path / "dags"


@pytest.mark.parametrize(
    ("patterns_by_directory", "expected_ignored"),
    [
        ({".": "/a.py\n!none"}, {"a.py"}),
        ({".": "old/*.py"}, {"old/a.py", "old/b.py"}),
        ({".": "*/a.py"}, {"old/a.py"}),
        ({".": "**/old/a.py  # retired"}, {"old/a.py", "team/old/a.py"}),
        ({".": "*.py/"}, set()),
        ({".": "old/\n!old/a.py"}, {"old/a.py", "old/b.py", "team/old/a.py"}),
        ({".": "a*\n!/a.py"}, {"old/a.py", "team/old/a.py"}),
        ({".": "*.py", "old": "!b.py"}, FILES - {"old/b.py"}),
        ({".": "^old$"}, {"old/a.py", "old/b.py"}),
        ({"team": "^team/.*a[.]py$"}, {"team/old/a.py"}),
        ({"team": "^old"}, set()),
        ({".": "[z-a]\n!\nb.py\nc\\"}, {"b.py", "old/b.py"}),
        ({".": "\ufeffb.py\r\n"}, {"b.py", "old/b.py"}),
    ],
)
def test_patterns_match_as_in_airflow(dags_directory, patterns_by_directory, expected_ignored):
    for directory, patterns in patterns_by_directory.items():
        (dags_directory / directory / ".airflowignore").write_text(patterns)
    for root in (dags_directory, dags_directory.parent):
        assert FILES - {link.file.removeprefix("dags/") for link in scan_directory(root).links} == expected_ignored


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_an_ignore_file_in_another_encoding_is_rejected(dags_directory, encoding):
    (dags_directory / ".airflowignore").write_text("größe", encoding=encoding)
    with pytest.raises(DagwatchError, match=r"dags/.airflowignore is not UTF-8 text"):
        scan_directory(dags_directory)
