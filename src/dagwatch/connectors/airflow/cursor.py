"""The stored state that one sync leaves for the next, so that it reads only what changed.

With an empty cursor, a sync reads everything again and produces the same catalog. Cursors are immutable, and only
`CursorTracker` derives one from another. They are stored in the database and in bundles, so give a new field a default,
and add it last in an `array_like` struct.
"""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from dagwatch.domain.fact_timestamps import map_timestamps
from dagwatch.domain.facts import Time

NEVER = datetime(1970, 1, 1, tzinfo=UTC)

# (dag_id, run_id)
RunKey = tuple[str, str]
# (dag_id, run_id, task_id, map_index, try_number)
TryKey = tuple[str, str, str, int, int]


class DagCursor(Struct, frozen=True, array_like=True):
    row_digest: str = ""
    # Airflow's last_parsed_time at the last read of the definition, and the time of that read.
    last_parsed_time: str | None = None
    definition_read_at: Time = NEVER
    # NEVER until the DAG's runs have been imported.
    reconciled_at: Time = NEVER
    # Each needs_* flag stays set until the facts that it names have been stored.
    needs_definition: bool = True
    needs_run_snapshot: bool = False
    has_failed: bool = False
    needs_task_snapshot: bool = False
    # The number of consecutive syncs that read the definition only in part.
    definition_failure_count: int = 0


class FileCursor(Struct, frozen=True, array_like=True):
    digest: str
    read_at: Time
    timezones: Sequence[str]
    # Airflow's last_parsed_time at `read_at`. The file may have been edited since then, without Airflow showing it.
    parsed_at: Time | None = None


class Cursor(Struct, frozen=True):
    # Digest of the URL, Airflow version and source options for which the other fields are valid.
    scope: str = ""
    # Seconds by which Airflow's clock is ahead of the local clock.
    skew_s: float = 0
    # All changes before this time have been stored, except for the pending reads that the other fields record.
    since: Time = NEVER
    dags: Mapping[str, DagCursor] = {}
    files: Mapping[str, FileCursor] = {}
    # Digest of the last stored snapshot of DAGs. Empty until the initial import is complete.
    dag_snapshot_digest: str = field(default="", name="dag_list")
    # Runs to fetch even if no filter returns them, because they are unfinished or were read only in part.
    open_runs: frozenset[RunKey] = frozenset()
    # Digests of the runs and task instances that the filters returned in the previous sync.
    seen_digests: frozenset[str] = field(default=frozenset(), name="seen")
    # (time, number of runs dated up to that time). A lower count in a later sync means that runs were deleted.
    run_count: tuple[Time, int] | None = field(default=None, name="counted")
    pending_logs: Sequence[TryKey] = field(default=(), name="logs_wanted")
    stored_log_digests: Sequence[str] = field(default=(), name="logs_read")
    # The number of syncs that failed to read a pending log, by the digest of its key.
    log_failure_counts: Mapping[str, int] = {}
    # While the query for changed task instances fails: the time that replaces `since` for it, and its failure count.
    instances_since: Time | None = None
    instances_failure_count: int = 0


def rewind_cursor(cursor: Cursor, skew_s: float, airflow_time: datetime) -> Cursor:
    """Returns `cursor` for a sync at `airflow_time`. If Airflow's clock has stepped back, its times move back too."""
    step = max(timedelta(seconds=cursor.skew_s - skew_s), timedelta())
    if cursor.since <= airflow_time:
        # The local clock may have stepped forward instead, which requires no additional read.
        step = min(step, timedelta(days=1))

    def rewind_time(time: datetime) -> datetime:
        return time if time == NEVER else min(time - min(step, time - NEVER - timedelta(seconds=1)), airflow_time)

    return replace(
        cursor,
        skew_s=skew_s,
        since=rewind_time(cursor.since),
        instances_since=cursor.instances_since and rewind_time(cursor.instances_since),
        dags=map_timestamps(cursor.dags, rewind_time),
        files=map_timestamps(cursor.files, rewind_time),
    )


def compute_digest(*values: Any) -> str:
    return hashlib.blake2b(msgspec.json.encode(values), digest_size=8).hexdigest()


def parse_cursor(serialized_cursor: object) -> Cursor:
    try:
        return msgspec.convert(serialized_cursor, Cursor)
    except msgspec.ValidationError:
        return Cursor()
