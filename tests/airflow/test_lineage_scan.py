"""Compares the static DAG scanner with Airflow's own parser."""

import json
import subprocess
from pathlib import Path

from dagwatch.dag_analysis.directory import scan_directory

TEST_DAGS_DIRECTORY = Path(__file__).parents[1] / "dag_analysis/dags"
ORACLE_SCRIPT = """
import json, sys
sys.path.insert(0, sys.argv[2])
from airflow.models.dagbag import DagBag
from kit.operators import ExternalTaskMarker, ExternalTaskSensor, TriggerDagRunOperator

KINDS = {TriggerDagRunOperator: "trigger", ExternalTaskSensor: "sensor", ExternalTaskMarker: "marker"}

def get_argument_sets(task):
    if not hasattr(task, "partial_kwargs"):
        return [vars(task)]
    mapped = task.expand_input.value
    if isinstance(mapped, dict):
        mapped = [{key: item} for key, values in mapped.items() if isinstance(values, list) for item in values] or [{}]
    return [{**task.partial_kwargs, **kwargs} for kwargs in mapped]

def iter_dependencies(task):
    operator = task.operator_class if hasattr(task, "partial_kwargs") else type(task)
    for kind in [kind for base, kind in KINDS.items() if issubclass(operator, base)]:
        for arguments in get_argument_sets(task):
            target_dag_id = arguments.get("trigger_dag_id") or arguments["external_dag_id"]
            for target_task_id in arguments.get("external_task_ids") or [arguments.get("external_task_id")]:
                yield kind, task.dag_id, task.task_id, target_dag_id, target_task_id

dependencies = {}
for directory in sys.argv[2:]:
    dags = DagBag(directory, safe_mode=False).dags.values()
    dependencies[directory] = [item for dag in dags for task in dag.tasks for item in iter_dependencies(task)]
json.dump(dependencies, open(sys.argv[1], "w"))
"""


def test_scanner_finds_the_same_dependencies_as_airflows_parser(airflow, tmp_path):
    [package] = airflow.venv.glob("lib/python*/site-packages/airflow")
    examples = [package / "example_dags", package / "providers/standard/example_dags"]
    directories = [TEST_DAGS_DIRECTORY, *(directory for directory in examples if directory.exists())]
    command = [airflow.venv / "bin/python", "-B", "-c", ORACLE_SCRIPT, tmp_path / "links.json", *directories]
    subprocess.run(command, env=airflow.env, check=True)
    expected = json.loads((tmp_path / "links.json").read_text())
    assert sum(len(expected[str(directory)]) for directory in directories[1:]) >= 4
    for directory in directories:
        result = scan_directory(directory)
        actual = {
            (link.kind, link.dag_id, link.task_id, link.other_dag_id, link.other_task_id) for link in result.links
        }
        print(airflow.version, directory.name, len(actual))
        assert actual == set(map(tuple, expected[str(directory)]))
        assert not result.skipped
