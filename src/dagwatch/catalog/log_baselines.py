"""Stores each task's baseline, and provides it and the hostname to the diagnosis of the task's tries."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from dagwatch.db.bulk import Row, in_list
from dagwatch.db.tables.baselines import log_baselines
from dagwatch.db.tables.catalog import runs, try_details
from dagwatch.db.unit_of_work import UnitOfWork
from dagwatch.domain.diagnosis import TryContext
from dagwatch.domain.facts import TryDetail

_SELECT_DAG_PKS = sa.select(runs.c.id, runs.c.dag_pk).where(in_list(runs.c.id))
_BASELINE = sa.select().where(log_baselines.c.dag_pk == runs.c.dag_pk, log_baselines.c.task_id == try_details.c.task_id)
# Columns for a query that joins try_details and runs. They are null if the task has no baseline.
BASELINE_CHECKSUM = _BASELINE.add_columns(log_baselines.c.checksum).scalar_subquery().label("baseline_checksum")
BASELINE_DIGESTS = _BASELINE.add_columns(log_baselines.c.digests).scalar_subquery().label("baseline_digests")


def store_baselines(
    conn: sa.Connection, facts: Sequence[TryDetail], run_pks: Mapping[tuple[str, str], int]
) -> set[int]:
    """Returns the row ids of the runs that reported a baseline, even if another run has already stored it."""
    reports = [(run_pks[fact.dag_id, fact.run_id], fact) for fact in facts if fact.baseline_digests]
    if not reports:
        return set()
    rows = conn.execute(_SELECT_DAG_PKS, {"ids": list({run_pk for run_pk, _ in reports})})
    dag_pks = {row.id: row.dag_pk for row in rows}
    keys = [(dag_pks[run_pk], fact.task_id) for run_pk, fact in reports]
    unit_of_work = UnitOfWork(conn, log_baselines, ("dag_pk", "task_id"), set(keys))
    for key, (_, fact) in zip(keys, reports, strict=True):
        row, checksum = unit_of_work[key], zlib.crc32(msgspec.json.encode(fact.baseline_digests))
        if row["observed_at"] is None or (fact.observed_at, checksum) > (row["observed_at"], row["checksum"]):
            row.update(observed_at=fact.observed_at, checksum=checksum, digests=fact.baseline_digests)
    unit_of_work.save_changes()
    return set(dag_pks)


def load_baseline_digests(conn: sa.Connection, dag_pk: int, task_id: str) -> frozenset[int]:
    return frozenset(conn.scalar(sa.select(log_baselines.c.digests).filter_by(dag_pk=dag_pk, task_id=task_id)) or ())


def get_input_versions(detail: Row) -> Any:
    """Returns a JSON value that changes with the inputs of a diagnosis. `detail` includes BASELINE_CHECKSUM."""
    if detail.baseline_checksum is None:
        return detail.field_versions
    return {"fields": detail.field_versions, "baseline": detail.baseline_checksum}


def build_try_context(detail: Row) -> TryContext:
    """`detail` includes dag_id, run_id and BASELINE_DIGESTS."""
    baseline_digests = frozenset(detail.baseline_digests or ())
    return TryContext(detail.dag_id, detail.task_id, detail.run_id, detail.hostname, baseline_digests)
