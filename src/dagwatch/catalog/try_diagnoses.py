"""Diagnoses tries from their stored error and log, which can arrive separately and in any order."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from dagwatch.catalog.failed_tries import refresh_failed_tries
from dagwatch.catalog.log_baselines import BASELINE_CHECKSUM, BASELINE_DIGESTS, build_try_context, get_input_versions
from dagwatch.catalog.try_merging import TRY_KEY_COLUMNS
from dagwatch.db.bulk import Row, in_list, select_batch
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags, runs, try_details
from dagwatch.db.tables.diagnoses import try_diagnoses
from dagwatch.domain.diagnosis import Diagnosis, TryContext, diagnose_log

log = logging.getLogger(__name__)

# Bounds the logs that are held in memory.
BATCH_SIZE = 100

_HAS_KEY = [try_details.c[name] == sa.bindparam(name) for name in TRY_KEY_COLUMNS]
_SELECT_VERSIONS = (
    sa.select(*try_details.c[*TRY_KEY_COLUMNS, "field_versions"], try_diagnoses.c.input_versions, runs.c.source_id)
    .add_columns(BASELINE_CHECKSUM)
    .select_from(try_details.join(runs).outerjoin(try_diagnoses))
    .where(in_list(try_details.c.run_pk), try_details.c.error.is_not(None) | try_details.c.log.is_not(None))
)
_SELECT_INPUTS = (
    sa.select(try_details, runs.c.run_id, dags.c.dag_id, BASELINE_CHECKSUM, BASELINE_DIGESTS)
    .select_from(try_details.join(runs).join(dags))
    .where(*_HAS_KEY)
)
_SELECT_KEY = sa.select(try_details.c.run_pk).where(*_HAS_KEY)
_SELECT_ERROR = (
    sa.select(try_details.c.error, try_diagnoses.c.diagnosis)
    .select_from(try_details.outerjoin(try_diagnoses))
    .where(*_HAS_KEY)
)


class TryError(NamedTuple):
    error: str | None = None
    diagnosis: Diagnosis | None = None


def diagnose_runs(db: Database, run_pks: Collection[int]) -> None:
    """Update the outdated diagnoses of the tries of `run_pks`. The logs are analyzed outside any transaction."""
    keys_by_source = defaultdict(list)
    with db.read() as conn:
        for row in conn.execute(_SELECT_VERSIONS, {"ids": list(run_pks)}):
            if get_input_versions(row) != row.input_versions:
                keys_by_source[row.source_id].append(get_try_key(row))
    for source_id, source_keys in keys_by_source.items():
        for keys in batched(source_keys, BATCH_SIZE, strict=False):
            with db.read() as conn:
                details = [row for rows in select_batch(conn, _SELECT_INPUTS, keys) for row in rows]
            _store_diagnoses(db, source_id, [_build_row(detail) for detail in details])
    # A try's state and end time can change although its diagnosis does not.
    refresh_failed_tries(db, run_pks)


def diagnose_safely(task_log: str | None, error: str | None, context: TryContext) -> Diagnosis:
    try:
        return diagnose_log(task_log, error=error, context=context)
    except Exception:
        # A defect in the diagnosis must not prevent the failure's alert.
        log.exception("Cannot diagnose the failure of dag_id=%r, task_id=%r", context.dag_id, context.task_id)
        return Diagnosis()


def load_errors(conn: sa.Connection, try_keys: Sequence[Mapping[str, Any]]) -> list[TryError]:
    return [
        TryError(rows[0].error, parse_diagnosis(rows[0].diagnosis)) if rows else TryError()
        for rows in select_batch(conn, _SELECT_ERROR, try_keys)
    ]


def get_try_key(row: Row) -> dict[str, Any]:
    return {name: getattr(row, name) for name in TRY_KEY_COLUMNS}


def parse_diagnosis(stored: Mapping[str, Any] | None) -> Diagnosis | None:
    return msgspec.convert(stored, Diagnosis) if stored else None


def _build_row(detail: Row) -> dict[str, Any]:
    diagnosis = diagnose_safely(detail.log, detail.error, build_try_context(detail))
    return get_try_key(detail) | {"input_versions": get_input_versions(detail), "diagnosis": diagnosis}


def _store_diagnoses(db: Database, source_id: int, rows: Sequence[Mapping[str, Any]]) -> None:
    with db.write() as conn:
        acquire_lock(conn, Lock.SOURCE, source_id)
        # A try may have been pruned since it was read.
        keys = [{name: row[name] for name in TRY_KEY_COLUMNS} for row in rows]
        stored_keys = select_batch(conn, _SELECT_KEY, keys)
        upsert_rows(conn, try_diagnoses, [row for row, found in zip(rows, stored_keys, strict=True) if found])
