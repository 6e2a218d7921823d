"""Decides which DAGs are active: the latest evidence wins, in whichever order it arrives.

The evidence is a DAG's own `is_active` field, the start of one of its runs, and the snapshots of the source's DAGs. An
unfiltered snapshot covers every DAG. A filtered one does not contain its sender's globs, so it covers only the DAGs
that the same sender listed before.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

import sqlalchemy as sa

from dagwatch.db import bulk
from dagwatch.db.schema import EPOCH, MICROSECOND
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags, filtered_snapshots, snapshots
from dagwatch.domain import facts as f
from dagwatch.domain.merging import Row

# For each sender. The history is only needed to apply a snapshot that arrives out of order.
MAX_FILTERED_SNAPSHOTS = 16

_STATE_COLUMNS = ("is_active", "is_reported_active", "active_at", "omitted_at")
_SELECT_DAGS = sa.select(*dags.c["id", "dag_id", "is_active"]).filter_by(source_id=sa.bindparam("source_id"))
_SELECT_STATES = sa.select(*dags.c["id", "dag_id", *_STATE_COLUMNS]).where(bulk.in_list(dags.c.id))
_UPDATE_STATE = dags.update().where(dags.c.id == sa.bindparam("dag_pk"))
_SELECT_UNFILTERED_SNAPSHOT = sa.select(snapshots).filter_by(source_id=sa.bindparam("source_id"), of="dags", dag_id="")
_SELECT_FILTERED_SNAPSHOTS = (
    sa.select(filtered_snapshots)
    .filter_by(source_id=sa.bindparam("source_id"))
    .order_by(filtered_snapshots.c.observed_at, filtered_snapshots.c.method)
)


def merge_fact(row: Row, fact: f.Fact) -> None:
    """Merges the evidence in `fact` into `row`, the DAG that it is about."""
    if row["active_at"] is None:
        _merge_evidence(row, EPOCH, is_active=True)
    if isinstance(fact, f.Dag) and isinstance(fact.is_active, bool):
        _merge_evidence(row, fact.observed_at, is_active=fact.is_active)
    # Airflow keeps the runs of a deleted DAG, so a run is evidence only of the time at which it started.
    elif isinstance(fact, f.Run) and fact.started_at:
        _merge_evidence(row, min(fact.started_at, fact.observed_at), is_active=True)
    # ODD's runs have no `started_at`. A hint that also lacks `run_after` only ends a run that is already stored.
    elif isinstance(fact, f.Run) and fact.is_hint and fact.run_after:
        _merge_evidence(row, fact.observed_at, is_active=True)


def store_filtered_snapshots(
    conn: sa.Connection, source_id: int, method: f.IngestionMethod | None, facts: Sequence[f.Snapshot]
) -> None:
    key = {"source_id": source_id, "method": method}
    rows = [key | {"observed_at": fact.observed_at, "filter_key": fact.filter_key, "ids": fact.ids} for fact in facts]
    observed_at = filtered_snapshots.c.observed_at
    # Pruning comes first, so that every new snapshot is applied with its predecessor.
    for filter_key in {fact.filter_key for fact in facts}:
        sender = key | {"filter_key": filter_key}
        latest_times = (
            sa.select(observed_at).filter_by(**sender).order_by(observed_at.desc()).limit(MAX_FILTERED_SNAPSHOTS)
        )
        conn.execute(
            filtered_snapshots.delete().filter_by(**sender).where(observed_at.not_in(latest_times.correlate(None)))
        )
    upsert_rows(conn, filtered_snapshots, rows, update_columns=())


def apply_snapshots(conn: sa.Connection, source_id: int) -> set[int]:
    """Applies the stored snapshots to the source's DAGs. Returns the ids of the deactivated and reactivated rows."""
    parameters = {"source_id": source_id}
    unfiltered = conn.execute(_SELECT_UNFILTERED_SNAPSHOT, parameters).first()
    listed_times, omitted_times = _replay_filtered_snapshots(conn.execute(_SELECT_FILTERED_SNAPSHOTS, parameters))
    if not unfiltered and not listed_times:
        return set()
    unfiltered_ids = set(unfiltered.ids if unfiltered else ())
    updates, toggled_pks = [], set()
    affected_pks = [
        dag_pk
        for dag_pk, dag_id, is_active in conn.execute(_SELECT_DAGS, parameters).all()
        if dag_id in listed_times or (unfiltered and is_active != (dag_id in unfiltered_ids))
    ]
    stored_rows = conn.execute(_SELECT_STATES, {"ids": affected_pks}).all() if affected_pks else ()
    for dag_pk, dag_id, *stored_values in stored_rows:
        stored = dict(zip(_STATE_COLUMNS, stored_values, strict=True))
        row = stored.copy()
        if dag_id in listed_times:
            row["omitted_at"] = omitted_times.get(dag_id)
            _merge_evidence(row, listed_times[dag_id], is_active=True)
        has_filtered_evidence = row != stored
        if unfiltered:
            is_listed = dag_id in unfiltered_ids
            # An omission deactivates only what was observed strictly before it.
            _merge_evidence(row, unfiltered.observed_at - (not is_listed) * MICROSECOND, is_active=is_listed)
        if row["is_active"] != stored["is_active"]:
            toggled_pks.add(dag_pk)
        # The unfiltered snapshot is applied again after any toggle, so a mere confirmation need not be written.
        if has_filtered_evidence or dag_pk in toggled_pks:
            updates.append(row | {"dag_pk": dag_pk})
    if updates:
        conn.execute(_UPDATE_STATE, updates)
    return toggled_pks


def _merge_evidence(row: Row, observed_at: datetime, *, is_active: bool) -> None:
    if row["active_at"] is None or (observed_at, not is_active) > (row["active_at"], not row["is_reported_active"]):
        row["active_at"], row["is_reported_active"] = observed_at, is_active
    row["is_active"] = row["is_reported_active"] and not (row["omitted_at"] and row["omitted_at"] > row["active_at"])


def _replay_filtered_snapshots(history: Iterable[bulk.Row]) -> tuple[dict[str, datetime], dict[str, datetime]]:
    """Returns, by dag_id, when `history` last listed the DAG, and when the same sender first omitted it after that."""
    listed_times: dict[str, datetime] = {}
    omitted_times: dict[str, datetime] = {}
    # Keyed by (method, filter_key): the latest ids of each sender.
    ids_by_sender: dict[tuple[str, str | None], set[str]] = {}
    for snapshot in history:
        sender, ids = (snapshot.method, snapshot.filter_key), set(snapshot.ids)
        previous_ids = ids_by_sender.get(sender, set())
        # Without a filter_key, two disjoint lists are assumed to come from different filters.
        if snapshot.filter_key or not ids or ids & previous_ids:
            omitted_times |= dict.fromkeys(previous_ids - ids, snapshot.observed_at)
        ids_by_sender[sender] = ids
        listed_times |= dict.fromkeys(ids, snapshot.observed_at)
    return listed_times, {dag_id: time for dag_id, time in omitted_times.items() if time > listed_times[dag_id]}
