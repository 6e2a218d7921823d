"""The push format: one JSON object per line. An omitted key means unknown; null means that there is no value."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Any

from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

FORMAT_VERSION = 1

Fact = dict[str, Any]


def get_utc_now() -> datetime:
    return datetime.now(timezone.utc)


def _serialize_value(value: object) -> str:
    if isinstance(value, datetime):
        # SQLite and MySQL return naive datetimes in UTC.
        return datetime.isoformat(value) + ("" if value.tzinfo else "Z")
    return str(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_serialize_value, check_circular=False)


def encode_facts(facts: Iterable[Fact]) -> bytes:
    return "".join([_ENCODER.encode(fact) + "\n" for fact in facts]).encode()


def replace_surrogates(text: str) -> str:
    """Replaces lone surrogates, which JSON parsers reject. An undecodable file name can put them in an error."""
    return text.encode(errors="replace").decode()


def build_run_fact(run: Any, observed_at: datetime | str) -> Fact:
    """`run` is a DagRun, or a row with the same attribute names."""
    if AIRFLOW_VERSION_INFO >= (3, 0):
        logical_date, run_after = run.logical_date, run.run_after
    else:
        logical_date = run.execution_date
        run_after = (run.run_type == "scheduled" and run.data_interval_end) or logical_date
    return {
        "type": "run",
        "observed_at": observed_at,
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "run_type": run.run_type,
        "state": run.state,
        "logical_date": logical_date,
        "run_after": run_after,
        "queued_at": run.queued_at,
        "started_at": run.start_date,
        "ended_at": run.end_date,
    }


def get_hostname(task_instance: Any) -> Fact:
    hostname = getattr(task_instance, "hostname", None)
    return {"hostname": hostname[:500]} if hostname else {}


def get_try_key(task_instance: Any) -> Fact:
    map_index = task_instance.map_index
    return {
        "dag_id": task_instance.dag_id,
        "run_id": task_instance.run_id,
        "task_id": task_instance.task_id,
        "map_index": -1 if map_index is None else map_index,
        # Before Airflow 2.10 the public try_number is one too high unless the task is running.
        "try_number": task_instance.try_number if AIRFLOW_VERSION_INFO >= (2, 10) else task_instance._try_number,
    }
