"""Stores snapshots, and deactivates the tasks and runs that they omit. Their history is kept."""

from collections.abc import Mapping
from datetime import datetime

import sqlalchemy as sa

from dagwatch.catalog.active_dags import store_filtered_snapshots
from dagwatch.db.bulk import Query, in_list, select_batch
from dagwatch.db.schema import EPOCH
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import runs, snapshots, tasks
from dagwatch.db.tables.sources import sources
from dagwatch.domain.facts import IngestionMethod, Snapshot
from dagwatch.domain.states import ENDED_RUN_STATES


def is_in_history(run_table: sa.FromClause = runs) -> sa.ColumnElement[bool]:
    """Matches the runs that exist in Airflow, and those that ended before they were deleted there."""
    # Concatenating "" keeps the query planner from choosing the index on state over the index on dag_pk.
    return sa.or_(run_table.c.is_active, *(run_table.c.state + "" == state for state in sorted(ENDED_RUN_STATES)))


def _build_older_rows_query(airflow_id_column: sa.Column[str]) -> Query:
    table = airflow_id_column.table
    query = sa.select(table.c.id, airflow_id_column, table.c.is_active).where(table.c.dag_pk == sa.bindparam("dag_pk"))
    return query.where(table.c.active_at < sa.bindparam("observed_at"))


_SCOPES = {
    "tasks": (tasks, _build_older_rows_query(tasks.c.task_id)),
    "runs": (runs, _build_older_rows_query(runs.c.run_id).where(runs.c.sort_at > sa.bindparam("since"))),
}
_SELECT_NEWER_SNAPSHOTS = sa.select(snapshots).where(
    snapshots.c.source_id == sa.bindparam("source_id"),
    in_list(snapshots.c.of, "scopes"),
    in_list(snapshots.c.dag_id),
    snapshots.c.observed_at >= sa.bindparam("oldest"),
)


def store_snapshots(conn: sa.Connection, source_id: int, method: IngestionMethod | None, facts: list[Snapshot]) -> None:
    rows, filtered_facts = [], []
    for fact in facts:
        if fact.of == "dags" and fact.is_narrowed:
            filtered_facts.append(fact)
        elif not _is_unread_run_list(conn, source_id, fact):
            key = {"source_id": source_id, "of": fact.of, "dag_id": "" if fact.of == "dags" else fact.dag_id or ""}
            rows.append(key | {"observed_at": fact.observed_at, "since": fact.since, "ids": fact.ids})
    upsert_rows(conn, snapshots, rows, if_greater="observed_at")
    if filtered_facts:
        store_filtered_snapshots(conn, source_id, method, filtered_facts)


def _is_unread_run_list(conn: sa.Connection, source_id: int, fact: Snapshot) -> bool:
    """With the option `runs` at 0, an empty list without `since` can mean that its sender read no runs."""
    if fact.of != "runs" or fact.ids or fact.since:
        return False
    return bool(conn.scalars(sa.select(sources.c.options).filter_by(id=source_id)).one().get("runs") == 0)


def apply_snapshots(
    conn: sa.Connection, source_id: int, dag_pks: Mapping[str, int], min_observed_at: datetime | None
) -> dict[str, dict[int, int]]:
    """Applies the stored snapshots of `dag_pks` from `min_observed_at` on, because facts can arrive out of order.

    Returns, for "tasks" and "runs", the ids of deactivated or reactivated rows, mapped to their dag_pks.
    """
    toggled_by_scope: dict[str, dict[int, int]] = {scope: {} for scope in _SCOPES}
    if min_observed_at is None:
        return toggled_by_scope
    parameters = {"source_id": source_id, "scopes": list(_SCOPES), "ids": list(dag_pks), "oldest": min_observed_at}
    newer_snapshots = conn.execute(_SELECT_NEWER_SNAPSHOTS, parameters).all()
    for scope, (table, query) in _SCOPES.items():
        scope_snapshots = [snapshot for snapshot in newer_snapshots if snapshot.of == scope]
        parameter_sets = [
            {"dag_pk": dag_pks[row.dag_id], "observed_at": row.observed_at, "since": row.since or EPOCH.replace(year=1)}
            for row in scope_snapshots
        ]
        for snapshot, rows in zip(scope_snapshots, select_batch(conn, query, parameter_sets), strict=True):
            snapshot_ids = set(snapshot.ids)
            if toggled_ids := [row.id for row in rows if row.is_active != (row[1] in snapshot_ids)]:
                values = {"is_active": ~table.c.is_active, "active_at": snapshot.observed_at}
                conn.execute(table.update().where(in_list(table.c.id)).values(values), {"ids": toggled_ids})
                toggled_by_scope[scope] |= dict.fromkeys(toggled_ids, dag_pks[snapshot.dag_id])
    return toggled_by_scope
