"""Airflow listener hooks. Each writes plain values to the spool and returns; none performs network I/O."""

from __future__ import annotations

import os
import sys
from itertools import chain
from typing import Any

import pluggy

from dagwatch_airflow.agent import supervisor
from dagwatch_airflow.error_handling import log, log_exceptions
from dagwatch_airflow.event_writer import EventWriter
from dagwatch_airflow.facts import Fact, build_run_fact, get_hostname, get_try_key, get_utc_now
from dagwatch_airflow.hook_events import build_provisional_try, describe_error, infer_failure_state
from dagwatch_airflow.settings import SettingsError
from dagwatch_airflow.task.lifecycle import TaskProcess
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

hookimpl = pluggy.HookimplMarker("airflow")

_TASK_COMPONENTS = ("TaskCommandMarker", "TaskRunnerMarker")


class _Listener:
    def __init__(self) -> None:
        # Airflow 2.5 assumes that every listener is a module when it lists plugins.
        self.__name__ = __name__
        self._task_process: TaskProcess | None = None
        # Forked processes inherit True, which distinguishes them from the scheduler.
        self._has_started = False
        self._supervised_task_instance: Any = None

    @hookimpl
    def on_starting(self, component: Any) -> None:
        with log_exceptions("start"):
            is_first, self._has_started = not self._has_started, True
            if type(component).__name__ in _TASK_COMPONENTS:
                self._start_task()
            elif is_first and sys.argv[1:2] == ["scheduler"]:
                supervisor.start_agent()

    @hookimpl
    def before_stopping(self, component: Any) -> None:
        error = sys.exc_info()[1]
        with log_exceptions("finish"):
            process = self._task_process
            if process and process.pid == os.getpid() and type(component).__name__ in _TASK_COMPONENTS:
                process.finish_process(error)

    @hookimpl
    def on_task_instance_running(self, task_instance: Any) -> None:
        with log_exceptions("record a task's start"):
            if self._record_try(task_instance, "running") and self._task_process:
                if AIRFLOW_VERSION_INFO < (2, 6):
                    # This is Airflow's task supervisor, which is about to fork the process that runs the task.
                    self._supervised_task_instance = task_instance
                else:
                    self._task_process.start_try(task_instance)

    @hookimpl
    def on_task_instance_success(self, task_instance: Any) -> None:
        with log_exceptions("record a task's success"):
            self._record_try(task_instance, "success")

    @hookimpl(optionalhook=True)
    def on_task_instance_skipped(self, task_instance: Any) -> None:
        with log_exceptions("record a task's skip"):
            self._record_try(task_instance, "skipped")

    @hookimpl(optionalhook=True)
    def on_dag_run_running(self, dag_run: Any) -> None:
        with log_exceptions("record a run's start"):
            _record_run(dag_run, with_tries=False)

    @hookimpl(optionalhook=True)
    def on_dag_run_success(self, dag_run: Any) -> None:
        with log_exceptions("record a run's end"):
            _record_run(dag_run, with_tries=True)

    @hookimpl(optionalhook=True)
    def on_dag_run_failed(self, dag_run: Any) -> None:
        with log_exceptions("record a run's end"):
            _record_run(dag_run, with_tries=True)

    def _start_task(self) -> None:
        self._task_process = None
        try:
            writer = EventWriter.create_for_task()
        except SettingsError as error:
            log.warning("Dagwatch is disabled. %s", error)
            return
        if writer:
            self._task_process = TaskProcess(writer)
            if self._supervised_task_instance:
                self._task_process.start_try(self._supervised_task_instance)

    def _record_failure(self, task_instance: Any, error: object) -> None:
        with log_exceptions("record a task's failure"):
            self._record_try(task_instance, infer_failure_state(task_instance, error), error)

    def _record_try(self, task_instance: Any, state: str, error: object = None) -> bool:
        if self._task_process and state != "running":
            self._task_process.end_try(task_instance, state)
        writer = self._task_process.writer if self._task_process else EventWriter.from_agent_state()
        # `airflow tasks test` fires hooks for a try that Airflow does not store.
        if not writer or not writer.options.includes_dag(task_instance.dag_id) or vars(task_instance).get("test_mode"):
            return False
        facts = [build_provisional_try(task_instance, state)]
        if error and (self._task_process or not _is_false_heartbeat_timeout(task_instance, error)):
            # Outside the task process Airflow only infers the error, so it is provisional and the task's own wins.
            fields = {"observed_at": get_utc_now(), "is_hint": not self._task_process, **get_try_key(task_instance)}
            facts.insert(
                0, {"type": "try_detail", **fields, **get_hostname(task_instance), "error": describe_error(error)}
            )
        writer.write_facts(*facts)
        if not self._task_process:
            writer.drop_unwritten()
        return True


def _is_false_heartbeat_timeout(task_instance: Any, error: object) -> bool:
    if AIRFLOW_VERSION_INFO >= (3, 0) or not str(error).startswith("{'DAG Id':"):
        return False
    # Imported lazily: Airflow 3 task processes also load this module, and have no database.
    from dagwatch_airflow.worker_loss import has_supervisor_ended

    return has_supervisor_ended(task_instance)


def _record_run(dag_run: Any, *, with_tries: bool) -> None:
    writer = EventWriter.from_agent_state()
    if not writer or not writer.options.includes_dag(dag_run.dag_id):
        return
    observed_at = get_utc_now().isoformat()
    facts: list[Fact] = [build_run_fact(dag_run, observed_at)]
    if with_tries:
        # Imported lazily: Airflow 3 task processes also load this module, and do not need the ORM models.
        from sqlalchemy.orm import object_session

        from dagwatch_airflow.try_reader import read_tries

        if session := object_session(dag_run):
            tries = read_tries(session.connection(), dag_run.dag_id, dag_run.run_id, observed_at)
            facts = [*chain.from_iterable(tries.values()), {**facts[0], "is_complete": True}]
    writer.write_facts(*facts)
    writer.drop_unwritten()


# No single signature works on all versions: pluggy rejects an argument that the hook specification lacks, and before
# pluggy 1.7 never passes an argument that has a default.
class _ListenerWithError(_Listener):
    @hookimpl
    def on_task_instance_failed(self, task_instance: Any, error: object) -> None:
        self._record_failure(task_instance, error)


class _ListenerWithoutError(_Listener):
    @hookimpl
    def on_task_instance_failed(self, task_instance: Any) -> None:
        # Airflow calls this while it handles the task's exception.
        self._record_failure(task_instance, sys.exc_info()[1])


listener = _ListenerWithError() if AIRFLOW_VERSION_INFO >= (2, 10) else _ListenerWithoutError()
