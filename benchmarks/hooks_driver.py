"""Runs one listener inside Airflow 2.11 for benchmarks.hooks, and executes one command per line of stdin.

A task goes through Airflow's own supervisor and runner in a fork, as under LocalExecutor. A run ends through
DagRun.update_state, as in the scheduler. Hooks are timed by pluggy, around the call that Airflow makes.
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from airflow import settings
from airflow.cli.cli_parser import get_parser
from airflow.listeners.listener import get_listener_manager
from airflow.models import DagRun, TaskInstance
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils import timezone
from airflow.utils.session import create_session

PACKAGE, PLUGIN_MODULE, TIMINGS_PATH = sys.argv[1], sys.argv[2], Path(sys.argv[3])
RUN_ID = TIMINGS_PATH.stem


def install_hook_timers() -> None:
    plugin_manager = get_listener_manager().pm
    for listener in plugin_manager.get_plugins():
        if PACKAGE not in f"{getattr(listener, '__name__', '')} {type(listener).__module__}":
            plugin_manager.unregister(listener)
    start_times = []

    def record_timing(outcome: Any, name: str, listeners: list[Any], arguments: Any) -> None:
        wall, cpu = start_times.pop()
        wall, cpu = time.perf_counter() - wall, time.thread_time() - cpu
        if listeners:
            with TIMINGS_PATH.open("a") as file:
                print(json.dumps([name, wall]), json.dumps([f"{name} cpu", cpu]), sep="\n", file=file)

    plugin_manager.add_hookcall_monitoring(
        lambda *_: start_times.append((time.perf_counter(), time.thread_time())), record_timing
    )


def reset_run(dag_id: str, task_state: str | None) -> Any:
    with create_session() as session:
        dag = SerializedDagModel.get_dag(dag_id, session=session)
        if not session.query(DagRun).filter_by(dag_id=dag_id, run_id=RUN_ID).update({"_state": "running"}):
            now = timezone.utcnow()
            dag.create_dagrun("running", now, RUN_ID, now, data_interval=(now, now), session=session)
        timestamps = dict.fromkeys(("start_date", "end_date"), timezone.utcnow())
        instances = session.query(TaskInstance).filter_by(dag_id=dag_id, run_id=RUN_ID)
        instances.update({"state": task_state, "try_number": 1, **timestamps})
    return dag


def run_task(task_id: str) -> float:
    reset_run("small", "queued")
    start_time = time.perf_counter()
    if not (pid := os.fork()):
        try:
            settings.engine.dispose(close=False)
            command = ["tasks", "run", "small", task_id, RUN_ID, "--local", "--subdir", "DAGS_FOLDER/small.py"]
            arguments = get_parser().parse_args(command)
            arguments.func(arguments)
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    return time.perf_counter() - start_time


def end_run(dag_id: str) -> None:
    dag = reset_run(dag_id, "success")
    with create_session() as session:
        run = session.query(DagRun).filter_by(dag_id=dag_id, run_id=RUN_ID).one()
        run.dag = dag
        run.update_state(session=session, execute_callbacks=False)


def main() -> None:
    responses = os.fdopen(int(sys.argv[4]), "w", buffering=1)
    start_time = time.perf_counter()
    importlib.import_module(PLUGIN_MODULE)
    import_s = time.perf_counter() - start_time
    install_hook_timers()
    # A worker imports these modules before it forks.
    importlib.import_module("airflow.cli.commands.task_command")
    if os.environ.get("WITH_AGENT"):
        importlib.import_module("dagwatch_airflow.agent.supervisor").start_agent()
    print(json.dumps({"import": [import_s]}), file=responses)
    for line in sys.stdin:
        action, name = line.split()
        TIMINGS_PATH.write_text("")
        timings = {"task": [run_task(name)]} if action == "task" else {}
        if action == "end":
            end_run(name)
        for hook, elapsed in map(json.loads, TIMINGS_PATH.read_text().splitlines()):
            timings.setdefault(hook, []).append(elapsed)
        print(json.dumps(timings), file=responses)


if __name__ == "__main__":
    main()
