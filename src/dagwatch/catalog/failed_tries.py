"""Keeps `failed_tries` and its rollups equal to what the stored tries and their diagnoses imply."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from dagwatch.catalog.runs import get_effective_state
from dagwatch.catalog.try_merging import TRY_KEY_COLUMNS
from dagwatch.db.bulk import in_list, insert_many, read_by_key, select_batch
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.catalog import runs, tries
from dagwatch.db.tables.diagnoses import try_diagnoses
from dagwatch.db.tables.failed_tries import dag_causes, failed_tasks, failed_tries, source_causes
from dagwatch.db.text_search import build_search_text
from dagwatch.db.unit_of_work import Key, UnitOfWork
from dagwatch.domain.diagnosis import Diagnosis
from dagwatch.domain.failed_tries import IDS_PER_MILLISECOND, compute_base_id, compute_cause_key, get_failed_at
from dagwatch.domain.merging import Row

# Keeps each transaction short, so that it does not block ingestion for long.
RUN_BATCH_SIZE = 200

_LATEST_FLAGS = ("is_latest_in_dag", "is_latest_in_source")
_INSERT_TRY = failed_tries.insert()
_SELECT_DIAGNOSED = (
    sa.select(*tries.c[*TRY_KEY_COLUMNS, "state", "is_latest", "started_at", "ended_at"], try_diagnoses.c.diagnosis)
    .add_columns(*runs.c["source_id", "dag_pk", "sort_at"])
    .join_from(try_diagnoses, tries, sa.and_(*(tries.c[name] == try_diagnoses.c[name] for name in TRY_KEY_COLUMNS)))
    .join(runs, runs.c.id == try_diagnoses.c.run_pk)
    .where(in_list(try_diagnoses.c.run_pk))
)
_SELECT_MAX_ID = sa.select(sa.func.max(failed_tries.c.id)).where(
    failed_tries.c.id >= sa.bindparam("low"), failed_tries.c.id < sa.bindparam("high")
)


def _build_bounds_query(*key_names: str) -> sa.Select[int, int]:
    # Two subqueries, because SQLite uses an index for min or max only if it is the query's only aggregate.
    has_key = [failed_tries.c[name] == sa.bindparam(name) for name in key_names]
    first, last = (sa.select(bound(failed_tries.c.id)).where(*has_key) for bound in (sa.func.min, sa.func.max))
    return sa.select(first.scalar_subquery(), last.scalar_subquery())


_SELECT_CAUSE_BOUNDS = _build_bounds_query("dag_pk", "cause_key")
_SELECT_TASK_BOUNDS = _build_bounds_query("dag_pk", "task_id")
_SELECT_SOURCE_BOUNDS = sa.select(
    sa.func.min(dag_causes.c.first_try_id), sa.func.max(dag_causes.c.last_try_id), sa.func.count()
).where(dag_causes.c.cause_key == sa.bindparam("cause_key"), dag_causes.c.source_id == sa.bindparam("source_id"))


class _Changes(NamedTuple):
    removed: list[Row]
    added: list[Row]


def refresh_failed_tries(db: Database, run_pks: Collection[int]) -> None:
    """Calls `update_failed_tries` for those of `run_pks` that are outdated. Most are not, and need no transaction."""
    with db.read() as conn:
        changes = _find_changes(conn, run_pks)
    for (source_id,), source_changes in _group_changes(changes, "source_id").items():
        outdated_pks = sorted({row["run_pk"] for rows in source_changes for row in rows})
        for batch in batched(outdated_pks, RUN_BATCH_SIZE, strict=False):
            with db.write() as conn:
                acquire_lock(conn, Lock.SOURCE, source_id)
                update_failed_tries(conn, batch)


def update_failed_tries(conn: sa.Connection, run_pks: Collection[int]) -> None:
    """Call this after changing or deleting the runs, their tries or their diagnoses, under their sources' locks."""
    changes = _find_changes(conn, run_pks)
    if not any(changes):
        return
    # Ids are unique across sources.
    acquire_lock(conn, Lock.FAILED_TRIES)
    _delete_tries(conn, [row["id"] for row in changes.removed])
    _assign_ids(conn, changes.added)
    _update_task_rollups(conn, changes)
    # The rollups come first, so that each new row is indexed once, with its final flags.
    flags = {"is_latest_in_dag": _update_dag_rollups(conn, changes)}
    flags["is_latest_in_source"] = _update_source_rollups(conn, changes)
    reflagged_ids = {(try_id,) for values in flags.values() for try_id in values}
    reflagged_rows = [row._asdict() for row in read_by_key(conn, failed_tries, ("id",), reflagged_ids)]
    _delete_tries(conn, [row["id"] for row in reflagged_rows])
    rows = sorted([*reflagged_rows, *changes.added], key=lambda row: row["id"])
    for row in rows:
        row.update({name: values.get(row["id"], row.get(name, False)) for name, values in flags.items()})
        row["search_text"] = build_try_search_text(row)
    if rows:
        insert_many(conn, _INSERT_TRY, rows)


def build_try_search_text(row: Mapping[str, Any]) -> str:
    names = ["source_id", "dag_pk", "task_id", "cause_key", "category", *filter(row.get, _LATEST_FLAGS)]
    return build_search_text(row["cause"], {name: row[name] for name in names})


def _find_changes(conn: sa.Connection, run_pks: Collection[int]) -> _Changes:
    expected_rows = {
        tuple(row[name] for name in TRY_KEY_COLUMNS): _build_row(row)
        for row in conn.execute(_SELECT_DIAGNOSED, {"ids": list(run_pks)}).mappings()
        if get_effective_state(row) in ("failed", "up_for_retry") and row.diagnosis["cause"]
    }
    removed_rows = []
    for stored_row in read_by_key(conn, failed_tries, ("run_pk",), [(run_pk,) for run_pk in set(run_pks)]):
        row = stored_row._asdict()
        key = tuple(row[name] for name in TRY_KEY_COLUMNS)
        base_id = compute_base_id(get_failed_at(row["id"]))
        if key in expected_rows and expected_rows[key].items() <= (row | {"id": base_id}).items():
            del expected_rows[key]
        else:
            removed_rows.append(row)
    return _Changes(removed_rows, [expected_rows[key] for key in sorted(expected_rows)])


def _build_row(row: sa.RowMapping) -> Row:
    diagnosis = msgspec.convert(row.diagnosis, Diagnosis)
    return {name: row[name] for name in (*TRY_KEY_COLUMNS, "source_id", "dag_pk")} | {
        "id": compute_base_id(row.ended_at or row.started_at or row.sort_at),
        "cause_key": compute_cause_key(diagnosis, row.dag_pk, row.task_id),
        "category": diagnosis.category,
        "cause": diagnosis.cause,
    }


def _delete_tries(conn: sa.Connection, ids: list[int]) -> None:
    if ids:
        conn.execute(failed_tries.delete().where(in_list(failed_tries.c.id)), {"ids": ids})


def _assign_ids(conn: sa.Connection, rows: Sequence[Row]) -> None:
    """Replaces the base id of each row with the next unused id of its millisecond."""
    base_ids = list({row["id"] for row in rows})
    ranges = [{"low": base_id, "high": base_id + IDS_PER_MILLISECOND} for base_id in base_ids]
    results = select_batch(conn, _SELECT_MAX_ID, ranges)
    max_ids = {base_id: result[0][0] or base_id for base_id, result in zip(base_ids, results, strict=True)}
    for row in rows:
        max_ids[row["id"]] += 1
        row["id"] = max_ids[row["id"]]


def _group_changes(changes: _Changes, *key_names: str) -> dict[Key, _Changes]:
    groups = defaultdict[Key, _Changes](lambda: _Changes([], []))
    for index, rows in enumerate(changes):
        for row in rows:
            groups[tuple(row[name] for name in key_names)][index].append(row)
    return groups


def _load_groups(
    conn: sa.Connection, table: sa.Table, bounds_query: sa.Select[*tuple[Any, ...]], changes: _Changes
) -> tuple[UnitOfWork, Iterable[tuple[Key, _Changes, Sequence[Any]]]]:
    """Returns the rollups that `changes` affects, and the key, the changes and the `bounds_query` row of each."""
    key_names = table.primary_key.columns.keys()
    groups = _group_changes(changes, *key_names)
    results = select_batch(conn, bounds_query, [dict(zip(key_names, key, strict=True)) for key in groups])
    bounds = [rows[0] for rows in results]
    return UnitOfWork(conn, table, key_names, groups), zip(groups, groups.values(), bounds, strict=True)


def _list_ids(changes: _Changes, stored_bounds: Sequence[int | None]) -> list[int]:
    return [*filter(None, stored_bounds[:2]), *(row["id"] for row in changes.added)]


def _update_task_rollups(conn: sa.Connection, changes: _Changes) -> None:
    rollups, groups = _load_groups(conn, failed_tasks, _SELECT_TASK_BOUNDS, changes)
    for key, group, bounds in groups:
        if ids := _list_ids(group, bounds):
            rollups[key]["last_try_id"] = max(ids)
        else:
            del rollups.rows[key]
    rollups.save_changes()


def _update_dag_rollups(conn: sa.Connection, changes: _Changes) -> dict[int, bool]:
    """Returns the new is_latest_in_dag values by try id."""
    flags: dict[int, bool] = {}
    rollups, groups = _load_groups(conn, dag_causes, _SELECT_CAUSE_BOUNDS, changes)
    for key, group, bounds in groups:
        rollups[key]["source_id"] = (group.added or group.removed)[0]["source_id"]
        _apply_changes(rollups, key, group, _list_ids(group, bounds), flags)
    rollups.save_changes()
    return flags


def _update_source_rollups(conn: sa.Connection, changes: _Changes) -> dict[int, bool]:
    """Returns the new is_latest_in_source values by try id. `dag_causes` must be up to date."""
    flags: dict[int, bool] = {}
    rollups, groups = _load_groups(conn, source_causes, _SELECT_SOURCE_BOUNDS, changes)
    for key, group, bounds in groups:
        rollups[key]["dag_count"] = bounds[2]
        _apply_changes(rollups, key, group, _list_ids(group, bounds), flags)
    rollups.save_changes()
    return flags


def _apply_changes(rollups: UnitOfWork, key: Key, changes: _Changes, ids: list[int], flags: dict[int, bool]) -> None:
    """`ids` includes the first and the last id that the rollup has after `changes`."""
    rollup = rollups[key]
    # A removed try's id can be reused by the latest try of another rollup, whose flag must be kept.
    if rollup["last_try_id"]:
        flags.setdefault(rollup["last_try_id"], False)
    if not ids:
        del rollups.rows[key]
        return
    flags[max(ids)] = True
    removed, added = (Counter(get_failed_at(row["id"]).date().isoformat() for row in rows) for rows in changes)
    counts = Counter(rollup["daily_counts"]) + added - removed
    rollup.update(try_count=counts.total(), first_try_id=min(ids), last_try_id=max(ids), daily_counts=dict(counts))
