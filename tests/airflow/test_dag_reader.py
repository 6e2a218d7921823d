"""The agent's DAG reader, run in Airflow's virtual environment against its database."""

import json
import subprocess

DAG_SOURCE = """
    from datetime import datetime
    from airflow import DAG
    from airflow.operators.empty import EmptyOperator

    with DAG("reader_etl", start_date=datetime(2024, 1, 1), schedule=None):
        EmptyOperator(task_id="load")
"""
# Prints the task ids that each of four syncs sends. The first two cannot read the serialized DAG.
SYNC_SCRIPT = """
import json
from unittest.mock import patch
from dagwatch_airflow.agent.dag_reader import DagReader, SerializedDagModel
from dagwatch_airflow.settings import Options

reader = DagReader(Options(include=("reader_etl",)))

def sync_task_ids():
    task_ids = [fact["task_id"] for fact in reader.read_changes() if fact["type"] == "task"]
    reader.confirm_changes()
    return task_ids

with patch.object(SerializedDagModel, "get", side_effect=ConnectionError):
    failed_syncs = [sync_task_ids(), sync_task_ids()]
print(json.dumps([*failed_syncs, sync_task_ids(), sync_task_ids()]))
"""


def test_tasks_are_sent_by_the_first_sync_after_a_failed_read(airflow):
    airflow.add_dags("reader.py", DAG_SOURCE, "reader_etl")
    command = [airflow.venv / "bin/python", "-c", SYNC_SCRIPT]
    result = subprocess.run(command, env=airflow.env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == [[], [], ["load"], []]
    assert (result.stdout + result.stderr).count("could not read the tasks of dag_id=reader_etl") == 1
