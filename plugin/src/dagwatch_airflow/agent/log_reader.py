"""Sends the logs of failed tries and of their tasks' last successes. Runs in the agent, never in the scheduler."""

from __future__ import annotations

import json
import os
import re
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.utils.log.log_reader import TaskLogReader
from airflow.utils.session import create_session

from dagwatch_airflow.client import Client
from dagwatch_airflow.error_handling import log_exceptions
from dagwatch_airflow.facts import Fact, get_hostname, get_try_key, get_utc_now, replace_surrogates
from dagwatch_airflow.log_tail import cut_log_tail, has_error_output
from dagwatch_airflow.masking import mask_secrets
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO
from dagwatch_airflow.worker_loss import find_worker_loss

MAX_TAIL_CHARS = 16_000
MAX_FULL_LOG_CHARS = 1_000_000
# A task continues to write and upload its log after its state is stored.
READ_DELAY_S = 5
BASELINE_WAIT_S = 1
# Bounds the query for a task's last success.
BASELINE_RUN_COUNT = 500

_TRY_KEY_FIELDS = ("dag_id", "run_id", "task_id", "map_index", "try_number")
# Airflow 3 writes these values in fields of the record, not in its message.
_RECORD_FIELDS = ("signal_name", "exit_code", "reason", "detail", "error")
_EXPLICIT_CHAIN_SEPARATOR = "The above exception was the direct cause of the following exception:"
_IMPLICIT_CHAIN_SEPARATOR = "During handling of the above exception, another exception occurred:"
_CONTROL_SEQUENCES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")


class FailureLogSender:
    def __init__(self) -> None:
        self._pending: deque[tuple[float, Fact]] = deque(maxlen=20_000)
        # The (dag_id, run_id, task_id) of the latest failures for which a baseline was read.
        self._baseline_keys: deque[tuple[str, ...]] = deque(maxlen=1000)

    def enqueue_if_failed(self, fact: Fact) -> None:
        if fact["state"] in ("failed", "up_for_retry") and fact["try_number"] and fact["started_at"]:
            self._pending.append((time.monotonic() + READ_DELAY_S, {name: fact[name] for name in _TRY_KEY_FIELDS}))

    def send_next_log(self, client: Client) -> float:
        """Sends one pending log. Returns the delay in seconds before the next call."""
        # Newest first, because the latest failure is the one that on-call staff are being notified of.
        entry = next((entry for entry in reversed(self._pending.copy()) if entry[0] <= time.monotonic()), None)
        if not entry:
            return 1
        key, fields = entry[1], {}
        # The globs may have changed since the try was queued.
        if not client.settings.options.includes_dag(key["dag_id"]):
            self._pending.remove(entry)
            return 0
        with log_exceptions(f"read the log of dag_id={key['dag_id']}, task_id={key['task_id']}"):
            if instance := _load_instance(key):
                # Another try's row has that try's hostname and job.
                if get_try_key(instance)["try_number"] == key["try_number"]:
                    fields.update(get_hostname(instance))
                    if error := find_worker_loss(instance):
                        fields["error"] = error
                max_chars = MAX_FULL_LOG_CHARS if client.settings.options.full_logs else MAX_TAIL_CHARS
                if (text := _read_log_tail(instance, key["try_number"], max_chars)).strip():
                    fields["log"] = text
        # One baseline serves all map indexes and tries of the task in the run.
        baseline_key = tuple(key[name] for name in _TRY_KEY_FIELDS[:3])
        if has_error_output(fields.get("log", "")) and baseline_key not in self._baseline_keys:
            _send_with_baseline(client, key, fields)
            self._baseline_keys.append(baseline_key)
        else:
            _send_detail(client, key, fields)
        if entry in self._pending:
            self._pending.remove(entry)
        return 0


def _send_with_baseline(client: Client, key: Fact, fields: Fact) -> None:
    """One request lets the first notification use the baseline. A baseline that is slow to read follows separately."""
    with ThreadPoolExecutor(1) as executor:
        baseline = executor.submit(_read_baseline, key["dag_id"], key["task_id"])
        if not wait([baseline], BASELINE_WAIT_S).done:
            _send_detail(client, key, fields)
            fields = {}
        _send_detail(client, key, {**fields, **baseline.result()})


def _read_baseline(dag_id: str, task_id: str) -> Fact:
    text = ""
    with log_exceptions(f"read the last successful log of dag_id={dag_id}, task_id={task_id}"):
        if instance := _load_last_success(dag_id, task_id):
            text = _read_log_tail(instance, get_try_key(instance)["try_number"], MAX_TAIL_CHARS)
    return {"baseline_log": text} if text.strip() else {}


def _send_detail(client: Client, key: Fact, fields: Fact) -> None:
    # Provisional (is_hint), so the error that the task reported takes precedence over one parsed from the log.
    if fields:
        client.send_facts([{"type": "try_detail", "observed_at": get_utc_now(), "is_hint": True, **key, **fields}])


def _load_instance(key: Fact) -> Any:
    with create_session() as session:
        query = sa.select(TaskInstance).filter_by(**{name: key[name] for name in _TRY_KEY_FIELDS[:-1]})
        # The newest Airflow versions keep a row per try; older versions keep only the latest try.
        instances = session.scalars(query.execution_options(include_all_attempts=True)).unique().all()
        if not instances:
            return None
        instance = next((row for row in instances if row.try_number == key["try_number"]), instances[0])
        instance.get_dagrun(session=session)
    return instance


def _load_last_success(dag_id: str, task_id: str) -> Any:
    latest_runs = sa.select(DagRun.run_id).filter_by(dag_id=dag_id).order_by(DagRun.id.desc()).limit(BASELINE_RUN_COUNT)
    with create_session() as session:
        query = sa.select(TaskInstance).filter_by(dag_id=dag_id, task_id=task_id, state="success")
        # A task that was marked successful without running has no hostname and no log.
        query = query.where(TaskInstance.run_id.in_(session.scalars(latest_runs).all()), TaskInstance.hostname != "")
        if instance := session.scalars(query.order_by(TaskInstance.start_date.desc()).limit(1)).unique().first():
            instance.get_dagrun(session=session)
    return instance


def _read_log_tail(instance: Any, try_number: int, max_chars: int) -> str:
    # A JSON record is several times longer than its formatted line.
    lines = _read_lines(instance, try_number, 4 * max_chars + 256_000)
    text = "".join(map(_format_record, lines) if AIRFLOW_VERSION_INFO >= (3, 0) else lines)
    text = _CONTROL_SEQUENCES.sub("", mask_secrets(text))
    return replace_surrogates(cut_log_tail(text, max_chars))


def _read_lines(instance: Any, try_number: int, max_bytes: int) -> Iterable[str]:
    reader = TaskLogReader()
    handler = reader.log_handler
    if hasattr(handler, "local_base"):
        # TaskLogReader reads from the start of the file regardless of its size.
        path = Path(handler.local_base, handler._render_filename(instance, try_number))
        if path.is_file():
            with path.open("rb") as file:
                if file.seek(max(0, os.fstat(file.fileno()).st_size - max_bytes)):
                    file.readline(max_bytes)
                return [line.decode(errors="replace") for line in file.read(max_bytes).splitlines(keepends=True)]
    if not reader.supports_read:
        return []
    chunks, _ = reader.read_log_chunks(instance, try_number, {})
    if AIRFLOW_VERSION_INFO >= (3, 0):
        return [record.model_dump_json() for record in deque(chunks, maxlen=max_bytes // 100)]
    return [text[-max_bytes:] for host_logs in chunks for _, text in host_logs]


def _format_record(line: str) -> str:
    """Formats an Airflow 3 JSON log record in Airflow 2's text layout."""
    try:
        record = dict(json.loads(line))
    except (ValueError, TypeError):
        return line
    event = str(record.get("event", ""))
    if event.startswith(("::group::", "::endgroup::")):
        return ""
    if not record.get("timestamp"):
        return f"*** {event}\n"
    event += "".join(f" {name}={record[name]}" for name in _RECORD_FIELDS if record.get(name))
    lines = [f"[{record['timestamp']}] {str(record.get('level', 'info')).upper()} - {event}"]
    for position, error in reversed(list(enumerate(record.get("error_detail") or ()))):
        lines.append("Traceback (most recent call last):")
        for frame in error.get("frames") or ():
            lines.append(f'  File "{frame.get("filename")}", line {frame.get("lineno")}, in {frame.get("name")}')
        lines.append(f"{error.get('exc_type')}: {error.get('exc_value')}".removesuffix(": "))
        if position:
            lines += ["", _EXPLICIT_CHAIN_SEPARATOR if error.get("is_cause") else _IMPLICIT_CHAIN_SEPARATOR, ""]
    return "\n".join(lines) + "\n"
