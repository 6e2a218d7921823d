"""The current pause of each DAG: when it began, who requested it and why, and when it ends."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from msgspec import UNSET
from pydantic import BaseModel, Field

from dagwatch.catalog.watermarks import load_coverage
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.schema import EPOCH
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.pauses import dag_pauses
from dagwatch.domain.facts import Dag

NO_REQUEST = frozendict.fromkeys(("actor", "team_ids", "reason", "requested_at", "ends_at", "error"))

_EVIDENCE_FIELDS = ("max_failed_runs", "is_auto_paused", "user_paused_at", "observed_at")
_SELECT_PAUSES = sa.select(dag_pauses).where(in_list(dag_pauses.c.dag_pk))
_SELECT_PAUSED_DAGS = sa.select(*dags.c["id", "dag_id", "is_active"]).where(in_list(dags.c.id), dags.c.is_paused)


class Pause(BaseModel):
    actor: str | None = Field(description="Who paused the DAG through Dagwatch")
    reason: str | None
    requested_at: datetime | None
    until: datetime | None = Field(description="When Dagwatch unpauses the DAG")
    error: str | None = Field(description="Why the DAG could not be unpaused at that time")
    failed_run_id: str | None = Field(description="The run whose failure made Airflow pause the DAG")


def load_pause_rows(conn: sa.Connection, dag_pks: Collection[int]) -> dict[int, Row]:
    return {row.dag_pk: row for row in conn.execute(_SELECT_PAUSES, {"ids": list(dag_pks)})} if dag_pks else {}


def load_pauses(conn: sa.Connection, dag_pks: Collection[int]) -> dict[int, Pause]:
    """Omits a DAG that is unpaused, or that a user paused in Airflow."""
    return {
        dag_pk: Pause(**row._mapping, until=row.ends_at)
        for dag_pk, row in load_pause_rows(conn, dag_pks).items()
        if row.actor or row.failed_run_id
    }


def update_pause(conn: sa.Connection, dag_pk: int, values: Mapping[str, Any]) -> None:
    conn.execute(dag_pauses.update().filter_by(dag_pk=dag_pk).values(dict(values)))


def record_observations(
    conn: sa.Connection, source_id: int, facts: Iterable[Dag], dag_pks: Mapping[str, int]
) -> set[int]:
    """Begins and ends pauses. Returns the paused DAGs whose pause changed.

    Call it after merging `facts`, and before storing the heartbeat of their sync.
    """
    facts_by_dag = defaultdict(list)
    for fact in sorted(facts, key=lambda fact: fact.observed_at):
        if fact.is_paused is not UNSET:
            facts_by_dag[dag_pks[fact.dag_id]].append(fact)
    if not facts_by_dag:
        return set()
    stored_pauses = {dag_pk: row._asdict() for dag_pk, row in load_pause_rows(conn, facts_by_dag).items()}
    paused_dags = conn.execute(_SELECT_PAUSED_DAGS, {"ids": list(facts_by_dag)}).all()
    if ended_pks := stored_pauses.keys() - {dag.id for dag in paused_dags}:
        conn.execute(dag_pauses.delete().where(in_list(dag_pauses.c.dag_pk)), {"ids": list(ended_pks)})
    if not paused_dags:
        return set()
    coverage, changed_pauses = load_coverage(conn, source_id), []
    for dag in paused_dags:
        # A sync reports a DAG only if it changed, so a DAG without a pause was unpaused at the last complete sync.
        watermark = coverage.get_watermark(dag).complete_until
        pause = _merge_observations(stored_pauses.get(dag.id), facts_by_dag[dag.id], watermark)
        if pause and pause != stored_pauses.get(dag.id):
            changed_pauses.append(pause | {"dag_pk": dag.id})
    upsert_rows(conn, dag_pauses, changed_pauses)
    return {pause["dag_pk"] for pause in changed_pauses}


def _merge_observations(pause: dict[str, Any] | None, facts: list[Dag], watermark: datetime) -> dict[str, Any] | None:
    """`facts` are those of one DAG, oldest first."""
    unpaused_at = watermark
    for fact in facts:
        if not fact.is_paused:
            if pause is None or fact.observed_at > (pause["requested_at"] or pause["paused_at"]):
                pause, unpaused_at = None, fact.observed_at
            continue
        pause = pause or dict.fromkeys(dag_pauses.c.keys()) | {
            "unpaused_at": None if unpaused_at == EPOCH else min(unpaused_at, fact.observed_at),
            "paused_at": fact.observed_at,
        }
        if fact.max_failed_runs and fact.observed_at >= (pause["observed_at"] or EPOCH):
            pause = pause | {name: getattr(fact, name) for name in _EVIDENCE_FIELDS}
    return pause
