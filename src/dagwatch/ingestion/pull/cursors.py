"""Loads and saves the cursors of the pull and extract ingestion methods."""

from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace
from pydantic import BaseModel

from dagwatch.catalog.sources import Source
from dagwatch.catalog.writer import DAG_FIELDS
from dagwatch.connectors.airflow.cursor import Cursor, parse_cursor
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.pull import cursors
from dagwatch.domain.clock_skew import CLOCK_TOLERANCE
from dagwatch.domain.facts import IngestionMethod
from dagwatch.domain.merging import get_observed_at


class SyncState(BaseModel):
    """The source's extract cursor and active DAG ids, as stored on the server."""

    cursor: dict[str, Any]
    dag_ids: list[str]


def load_cursor(conn: sa.Connection, source: Source, ingestion_method: IngestionMethod) -> Cursor:
    serialized_cursor = conn.scalar(
        sa.select(cursors.c.cursor).where(cursors.c.source_id == source.id, cursors.c.method == ingestion_method)
    )
    is_valid = serialized_cursor and (
        ingestion_method == "pull" or serialized_cursor.get("kept") == _get_filter_options(source)
    )
    return parse_cursor(serialized_cursor) if is_valid else Cursor()


def invalidate_dag_rows(conn: sa.Connection, source: Source, cursor: Cursor) -> Cursor:
    """Makes the next sync report each DAG whose paused state was stored after the last one, as by an operation.

    If Airflow has since reverted that state, the DAG's row equals the one that the last sync read.
    """
    query = sa.select(*dags.c["dag_id", "field_versions"]).filter_by(source_id=source.id)
    outdated_dags = {
        dag.dag_id: replace(cursor.dags[dag.dag_id], row_digest="")
        for dag in conn.execute(query.where(dags.c.active_at > cursor.since))
        if dag.dag_id in cursor.dags
        and get_observed_at(DAG_FIELDS.get_version(dag.field_versions, "is_paused")) > cursor.since
    }
    return replace(cursor, dags={**cursor.dags, **outdated_dags}) if outdated_dags else cursor


def save_cursor(conn: sa.Connection, source: Source, ingestion_method: IngestionMethod, cursor: Cursor) -> None:
    serialized_cursor = msgspec.to_builtins(cursor) | {"kept": _get_filter_options(source)}
    upsert_rows(conn, cursors, [{"source_id": source.id, "method": ingestion_method, "cursor": serialized_cursor}])


def _get_filter_options(source: Source) -> dict[str, Any]:
    """`extract` does not know what the server filters out, so changing these options invalidates its cursor."""
    return source.options.model_dump(include={"include", "exclude", "source_code"})


def load_sync_state(conn: sa.Connection, source: Source) -> SyncState:
    dag_ids = conn.scalars(sa.select(dags.c.dag_id).where(dags.c.source_id == source.id, dags.c.is_active))
    return SyncState(cursor=msgspec.to_builtins(load_cursor(conn, source, "extract")), dag_ids=sorted(dag_ids))


def advance_extract_cursor(conn: sa.Connection, source: Source, uploaded_cursor: object, now: datetime) -> None:
    """Ignores a cursor that is no newer than the stored one, as when an old bundle is uploaded late.

    A stored cursor that is in the future is always replaced, because Airflow's clock may have been corrected since.
    """
    cursor = parse_cursor(uploaded_cursor)
    stored_since = load_cursor(conn, source, "extract").since
    if cursor.since > stored_since or stored_since > now + CLOCK_TOLERANCE:
        save_cursor(conn, source, "extract", cursor)
