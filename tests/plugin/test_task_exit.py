from types import SimpleNamespace

import pytest
from dagwatch_airflow.event_writer import EventWriter
from dagwatch_airflow.settings import Options, Settings
from dagwatch_airflow.spool import Spool
from dagwatch_airflow.task.lifecycle import TaskProcess


@pytest.mark.parametrize(("state", "is_sent"), [("failed", True), (None, False)])
def test_deferred_or_rescheduled_try_does_not_flush_at_exit(tmp_path, receiver, state, is_sent):
    task = SimpleNamespace(params={}, dag=SimpleNamespace(params={}))
    task_instance = SimpleNamespace(dag_id="d", run_id="r", task_id="t", map_index=-1, try_number=1, task=task)
    spool = Spool(tmp_path)
    process = TaskProcess(EventWriter(spool, Options(query_tags=False), None, Settings(receiver.url, "token")))
    process.start_try(task_instance)
    if state:
        process.end_try(task_instance, state)
    process.finish_process(None)
    assert (bool(receiver.requests), spool.is_empty()) == (is_sent, is_sent)
