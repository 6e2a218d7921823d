"""Instruments the process that runs one try of a task."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from dagwatch_airflow.error_handling import is_interruption, log, log_exceptions
from dagwatch_airflow.event_writer import EventWriter
from dagwatch_airflow.facts import Fact, get_try_key, get_utc_now
from dagwatch_airflow.hook_events import build_provisional_try, describe_error
from dagwatch_airflow.operator_lineage import get_cross_dag_dependencies, get_dataset_names, get_declared_datasets
from dagwatch_airflow.settings import SettingsError, parse_size
from dagwatch_airflow.task.executed_queries import collect_executed_queries
from dagwatch_airflow.task.memory_monitor import MemoryMonitor
from dagwatch_airflow.task.query_tags import QueryTags, install_comment_tags, install_native_tags
from dagwatch_airflow.task.sigterm import raise_on_sigterm
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

MEMORY_LIMIT_PARAM = "dagwatch_memory_limit"


class TaskProcess:
    def __init__(self, writer: EventWriter) -> None:
        self.writer = writer
        self.pid = os.getpid()
        self.task_instance: Any = None
        self._try_key: Fact = {}
        self._state: str | None = None
        self._memory_monitor: MemoryMonitor | None = None
        self._has_end_event = False

    def start_try(self, task_instance: Any) -> None:
        """Called before the operator runs, on the main thread."""
        self.task_instance, self._try_key, self._state = task_instance, get_try_key(task_instance), "running"
        options = self.writer.options
        tags = QueryTags(self.writer.source, self._try_key)
        with log_exceptions("tag the task's queries"):
            if options.query_tags:
                install_native_tags(tags)
            if options.query_comments:
                install_comment_tags(tags)
        if options.prompt_stop and AIRFLOW_VERSION_INFO >= (3, 0):
            raise_on_sigterm(lambda: self._state == "running")
        self._memory_monitor = MemoryMonitor(self._get_memory_limit(), self._fail_task, self._report_kill)
        self._memory_monitor.start()

    def end_try(self, task_instance: Any, state: str) -> None:
        self._has_end_event = True
        # Before Airflow 2.6 the hooks also fire for any other task instance that the task's code changes.
        if self._memory_monitor and get_try_key(task_instance) == self._try_key:
            self._memory_monitor.stop()
            self._state = state
            if getattr(task_instance, "task", None):
                self.task_instance = task_instance

    def finish_process(self, error: BaseException | None) -> None:
        """Does the slower work after Airflow has stored the try's state. `error` is what is terminating the process."""
        if monitor := self._memory_monitor:
            self._memory_monitor = None
            monitor.stop()
            if self._state == "running" and error and AIRFLOW_VERSION_INFO < (2, 6):
                # No hook fires for a failure that will be retried, and the database keeps no earlier tries.
                self.writer.write_facts({**build_provisional_try(self.task_instance, "up_for_retry"), **self._try_key})
                self._write_fact("try_detail", error=describe_error(error))
            with log_exceptions("measure the task's memory"):
                self._write_fact("try_detail", peak_memory_bytes=monitor.peak_bytes or monitor.measure_usage())
            if self._state == "success":
                with log_exceptions("report the task's lineage"):
                    self._write_fact("activity", **self._collect_lineage())
            self._state = None
        # A deferred or rescheduled try must exit at once: Airflow fails it if it is rescheduled before the exit.
        if self._has_end_event or error:
            self.writer.flush_at_exit()

    def _write_fact(self, fact_type: str, **fields: object) -> None:
        self.writer.write_facts({"type": fact_type, "observed_at": get_utc_now(), **self._try_key, **fields})

    def _collect_lineage(self) -> dict[str, Any]:
        task = self.task_instance.task
        # Airflow 2 removes string inlets from the running copy of the task. The DAG still has the original.
        original_task = task.dag.task_dict.get(task.task_id, task)
        lineage: dict[str, Any] = {"links": get_cross_dag_dependencies(task)}
        for attribute in ("inlets", "outlets"):
            items = get_declared_datasets(original_task, attribute) + get_declared_datasets(task, attribute)
            lineage[attribute] = get_dataset_names(items, self._render_template)
        with log_exceptions("report the task's SQL"):
            lineage["queries"] = collect_executed_queries(task)
        return lineage

    def _render_template(self, text: str) -> str | None:
        if "{{" not in text and "{%" not in text:
            return text
        try:
            # Not render_template, which treats text that ends in .sql or .json as a file name.
            template = self.task_instance.task.dag.get_template_env().from_string(text)
            return str(template.render(_get_template_context(self.task_instance)))
        except Exception as error:
            if is_interruption(error):
                raise
            log.warning("Dagwatch omits the dataset %s, because rendering its template failed: %s", text, error)
            return None

    def _get_memory_limit(self) -> int:
        task = self.task_instance.task
        for params in (task.params, task.dag.params):
            if params and MEMORY_LIMIT_PARAM in params:
                try:
                    return parse_size(params[MEMORY_LIMIT_PARAM])
                except SettingsError as error:
                    log.warning("Dagwatch ignores the param %s: %s", MEMORY_LIMIT_PARAM, error)
        return self.writer.options.memory_limit

    def _fail_task(self, message: str) -> None:
        exceptions = import_module("airflow.sdk.exceptions" if AIRFLOW_VERSION_INFO >= (3, 2) else "airflow.exceptions")
        log.error("%s", message)
        with log_exceptions("call the operator's on_kill"):
            self.task_instance.task.on_kill()
        raise exceptions.AirflowFailException(message)

    def _report_kill(self, message: str) -> None:
        log.error("%s. The task did not stop, so it is killed.", message)
        peak_bytes = self._memory_monitor.peak_bytes if self._memory_monitor else 0
        self._write_fact("try_detail", error=message, peak_memory_bytes=peak_bytes)
        self.writer.flush_at_exit()


def _get_template_context(task_instance: Any) -> dict[str, Any]:
    context = task_instance.get_template_context()
    # Airflow 2's Context warns on every read of a deprecated key. Its underlying dict does not.
    return dict(getattr(context, "_context", context))
