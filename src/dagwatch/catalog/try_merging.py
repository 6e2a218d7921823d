"""Merges Try and TryDetail facts into the catalog."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from dagwatch.catalog.log_baselines import store_baselines
from dagwatch.db.schema import EPOCH
from dagwatch.db.tables.catalog import tries, try_details
from dagwatch.db.unit_of_work import Key, UnitOfWork
from dagwatch.domain.facts import Try, TryDetail
from dagwatch.domain.merging import Row, StoredVersions, VersionedFields, get_observed_at, make_version
from dagwatch.domain.states import ENDED_TRY_STATES, SUSPENDED_TRY_STATES

TRY_KEY_COLUMNS = ("run_pk", "task_id", "map_index", "try_number")
TRY_FIELDS = VersionedFields(
    {"state": 0, "after_try": 1, "queued_at": 2, "started_at": 3, "ended_at": 4, "pool": 5}, compact_count=6
)
DETAIL_FIELDS = VersionedFields({"error": 0, "log": 1, "peak_memory_bytes": 2, "hostname": 3}, compact_count=3)
_MIN_AUTHORITATIVE_END_VERSION = make_version(EPOCH, rank=2)

RunPks = Mapping[tuple[str, str], int]


def store_tries(conn: Connection, facts: list[Try], run_pks: RunPks) -> set[int]:
    """Returns the row ids of the runs in which a try changed."""
    instance_keys = [(run_pks[fact.dag_id, fact.run_id], fact.task_id, fact.map_index) for fact in facts]
    # Map indexes -1 and 0 are always loaded together, to detect that a mapped task has expanded.
    counterpart_keys = {
        (run_pk, task_id, -1 - map_index) for run_pk, task_id, map_index in instance_keys if map_index <= 0
    }
    unit_of_work = UnitOfWork(conn, tries, TRY_KEY_COLUMNS, {*instance_keys, *counterpart_keys})
    for instance_key, fact in zip(instance_keys, facts, strict=True):
        _merge_try(unit_of_work, instance_key, fact)
    tries_by_instance: defaultdict[Key, list[Row]] = defaultdict(list)
    for key in sorted(unit_of_work.rows):
        tries_by_instance[key[:3]].append(unit_of_work[key])
    for (run_pk, task_id, map_index), instance_tries in tries_by_instance.items():
        has_expanded = map_index == -1 and (run_pk, task_id, 0) in tries_by_instance
        is_placeholder_current = (
            instance_tries[0]["try_number"] == 0
            and not has_expanded
            and _is_placeholder_current(instance_tries[0], instance_tries[-1])
        )
        if instance_tries[0]["try_number"] == 0 and not is_placeholder_current:
            del unit_of_work.rows[run_pk, task_id, map_index, 0]
        for row in instance_tries:
            row["is_latest"] = row is instance_tries[0 if is_placeholder_current else -1]
    return {row["run_pk"] for row in unit_of_work.save_changes()}


def _merge_try(unit_of_work: UnitOfWork, instance_key: Key, fact: Try) -> None:
    reported_values = {"after_try": 0} | msgspec.to_builtins(fact, builtin_types=(datetime,))
    try_number = fact.try_number
    if try_number and fact.state in (None, "upstream_failed"):
        # A cleared task instance keeps its last try's number and times in Airflow. That try must not be overwritten.
        reported_values |= {"after_try": try_number, "queued_at": None, "started_at": None, "ended_at": None}
        try_number = 0
    has_ended = fact.state in ENDED_TRY_STATES
    rank = int(not fact.is_hint)
    if try_number:
        # A numbered try never restarts, so any end outranks any start. An end from Airflow's database ranks highest.
        rank = rank + 1 if has_ended else 0
    row = unit_of_work[*instance_key, try_number]
    row["started_at"], row["resumed_at"] = row["resumed_at"] or row["started_at"], None
    if try_number:
        _merge_first_start(row, fact)
    TRY_FIELDS.merge_values(row, reported_values, make_version(fact.observed_at, rank, has_ended=has_ended))
    if (first_start := row["first_started_at"]) and (row["started_at"] is None or first_start < row["started_at"]):
        row["started_at"], row["resumed_at"] = first_start, row["started_at"]


def _merge_first_start(row: Row, fact: Try) -> None:
    """Keeps the earliest start of a suspended try, which Airflow overwrites when the try resumes."""
    first_start = row["first_started_at"]
    # A run that is deleted and created again reuses its try numbers.
    if first_start and has_authoritative_end(row["field_versions"]) and row["ended_at"]:
        is_new_execution = fact.started_at and first_start <= row["ended_at"] < fact.started_at
        first_start = None if is_new_execution else first_start
    suspended_start = fact.started_at if fact.state in SUSPENDED_TRY_STATES else None
    starts = (first_start, suspended_start, fact.first_started_at)
    row["first_started_at"] = min((start for start in starts if start), default=None)


def has_authoritative_end(field_versions: StoredVersions) -> bool:
    """Returns whether Airflow's database, rather than a hook or an event, reported that the try has ended."""
    return TRY_FIELDS.get_version(field_versions, "state") >= _MIN_AUTHORITATIVE_END_VERSION


def _is_placeholder_current(placeholder: Row, last_try: Row) -> bool:
    """Returns whether `placeholder` (try 0) is more recent than `last_try`, the highest numbered try."""
    if last_try is placeholder or last_try["try_number"] != placeholder["after_try"]:
        return bool(last_try["try_number"] <= placeholder["after_try"])
    return get_observed_at(TRY_FIELDS.get_version(last_try["field_versions"], "state")) <= get_observed_at(
        TRY_FIELDS.get_version(placeholder["field_versions"], "state")
    )


def store_try_details(conn: Connection, facts: list[TryDetail], run_pks: RunPks) -> set[int]:
    keys = [(run_pks[fact.dag_id, fact.run_id], fact.task_id, fact.map_index, fact.try_number) for fact in facts]
    unit_of_work = UnitOfWork(conn, try_details, TRY_KEY_COLUMNS, set(keys))
    for key, fact in zip(keys, facts, strict=True):
        DETAIL_FIELDS.merge_values(
            unit_of_work[key], msgspec.to_builtins(fact), make_version(fact.observed_at, rank=not fact.is_hint)
        )
    return {row["run_pk"] for row in unit_of_work.save_changes()} | store_baselines(conn, facts, run_pks)
