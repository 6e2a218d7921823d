"""Reads the tail of a task log in bounded time and memory, and extracts the error from it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import httpx2
import msgspec

from dagwatch.connectors.airflow.batch import Batch
from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, AirflowUnavailableError, build_api_path
from dagwatch.connectors.airflow.cursor import TryKey
from dagwatch.connectors.airflow.parallel import fetch_in_parallel
from dagwatch.connectors.airflow.progress import LogsRequested
from dagwatch.domain.diagnosis import cut_log_tail, extract_log_error, has_task_ending
from dagwatch.domain.diagnosis.kills import is_worker_loss
from dagwatch.domain.diagnosis.log_lines import CONTROL_SEQUENCE_PATTERN, format_log
from dagwatch.domain.facts import TryDetail

MAX_TAIL_CHARS = 16_000
MAX_FULL_LOG_CHARS = 1_000_000
# Airflow can only send a log from its start. Reading stops at these limits, even if the end has not been reached.
MAX_DOWNLOAD_BYTES = 64_000_000
DOWNLOAD_TIMEOUT_S = 30
# The cause of a failure is searched for in this many bytes at the end of a log.
_MAX_BUFFER_BYTES = 5_000_000

# When Airflow 2 cannot find a log, it returns HTTP 200 with only lines that have these prefixes.
_NOTICE_PREFIXES = ("***", "::", "INFO - ::", "For more information")


@dataclass(frozen=True)
class LogTail:
    text: str
    is_start_truncated: bool
    is_end_truncated: bool

    @property
    def is_missing(self) -> bool:
        lines = [line.strip() for line in self.text[:20_000].split("\n")]
        starts_with_hostname = " " not in lines[0]
        return all(line.startswith(_NOTICE_PREFIXES) for line in lines[starts_with_hostname:] if line)


def read_logs(airflow: AirflowClient, keys: Sequence[TryKey], *, full_logs: bool) -> Batch:
    """An unavailable log is not a failure of the sync. The UI requests it again when a user opens the try."""
    max_chars, observed_at = MAX_FULL_LOG_CHARS if full_logs else MAX_TAIL_CHARS, airflow.get_current_time()
    logs: dict[TryKey, str] = {}
    received_keys, retryable_keys = [], set()
    for key, log in fetch_in_parallel(lambda key: fetch_log_tail(airflow, *key, max_chars), keys):
        if isinstance(log, AirflowError):
            if log.is_retryable or isinstance(log, AirflowUnavailableError):
                retryable_keys.add(key)
        elif not log.is_missing:
            received_keys.append(key)
            if not log.is_end_truncated:
                logs[key] = log.text
    # The event log has had try numbers since Airflow 2.10.
    unexplained_keys = [key for key in keys if airflow.version >= (2, 10) and not has_task_ending(logs.get(key, ""))]
    results = fetch_in_parallel(lambda key: _fetch_worker_loss(airflow, key), unexplained_keys)
    errors = {key: error for key, error in results if isinstance(error, str)}
    facts = [_build_try_detail(key, logs.get(key), errors.get(key), observed_at) for key in logs | errors]
    return Batch([*facts], [LogsRequested(keys, received_keys, retryable_keys)])


def _fetch_worker_loss(airflow: AirflowClient, key: TryKey) -> str | None:
    """Returns the scheduler's report that the try's worker was lost. The Viewer role cannot read the event log."""
    query = dict(zip(("dag_id", "run_id", "task_id", "map_index", "try_number"), key, strict=True))
    response = airflow.request("GET", "/eventLogs", query=query | {"order_by": "-when", "limit": 10})
    messages = (str(row.get("extra")) for row in response.get("event_logs") or ())
    return next(filter(is_worker_loss, messages), None)


def _build_try_detail(key: TryKey, log: str | None, error: str | None, observed_at: datetime) -> TryDetail:
    dag_id, run_id, task_id, map_index, try_number = key
    return TryDetail(
        observed_at=observed_at,
        # An exception reported by the plugin takes precedence over one parsed from the log.
        is_hint=True,
        dag_id=dag_id,
        run_id=run_id,
        task_id=task_id,
        map_index=map_index,
        try_number=try_number,
        error=error or (log and extract_log_error(log)) or msgspec.UNSET,
        log=log or msgspec.UNSET,
    )


def fetch_log_tail(
    airflow: AirflowClient, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int, max_chars: int
) -> LogTail:
    response = airflow.send_request(
        "GET",
        build_api_path("dags", dag_id, "dagRuns", run_id, "taskInstances", task_id, "logs", try_number),
        stream=True,
        params={"full_content": True} | ({"map_index": map_index} if map_index >= 0 else {}),
        headers={"Accept": "application/x-ndjson" if airflow.is_v3 else "text/plain"},
        timeout=DOWNLOAD_TIMEOUT_S,
    )
    tail, received_bytes, is_end_truncated = bytearray(), 0, False
    deadline = time.monotonic() + DOWNLOAD_TIMEOUT_S
    try:
        for chunk in response.iter_bytes():
            received_bytes += len(chunk)
            tail += chunk
            del tail[:-_MAX_BUFFER_BYTES]
            if is_end_truncated := received_bytes > MAX_DOWNLOAD_BYTES or time.monotonic() > deadline:
                break
    except httpx2.HTTPError as error:
        raise AirflowError(
            f"Log request for task_id={task_id}, try_number={try_number} failed: {error}.", is_retryable=True
        ) from error
    finally:
        response.close()
    text = tail.decode(errors="replace")
    # Drop partial lines: masking would not recognize a truncated secret.
    if is_start_truncated := received_bytes > _MAX_BUFFER_BYTES:
        text = text.partition("\n")[2]
    if is_end_truncated:
        text = text.rpartition("\n")[0]
    text = CONTROL_SEQUENCE_PATTERN.sub("", format_log(text) if airflow.is_v3 else text).replace("\r", "")
    return LogTail(cut_log_tail(text, max_chars), is_start_truncated or len(text) > max_chars, is_end_truncated)
