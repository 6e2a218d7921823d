"""Prunes everything except runs: incidents, deliveries, silences, old versions, OpenLineage runs and spool status."""

from datetime import datetime

import sqlalchemy as sa

from dagwatch.catalog.versions import build_same_series_condition
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock
from dagwatch.db.tables.alerts import alerts, deliveries, incidents, notification_states, silences
from dagwatch.db.tables.catalog import code
from dagwatch.db.tables.lineage import openlineage_runs
from dagwatch.db.tables.sources import sources, spools
from dagwatch.db.tables.versions import file_texts, version_spans
from dagwatch.retention.batch_delete import delete_in_batches
from dagwatch.retention.runs import IS_UNRESOLVED_ALERT


def prune_incidents(db: Database, cutoff: datetime) -> None:
    def delete_rows(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> None:
        delete_in_batches(db, table, *conditions, lock=Lock.INCIDENTS)

    other_incidents = incidents.alias()
    delete_rows(
        deliveries,
        deliveries.c.created_at < cutoff,
        deliveries.c.status != "pending",
        ~sa.exists().where(other_incidents.c.id == deliveries.c.incident_id, other_incidents.c.status == "open"),
    )
    # A settings file would add an expired silence again, so it is kept while it has its name.
    delete_rows(
        silences, (silences.c.ends_at < cutoff) & (silences.c.name.is_(None) | silences.c.ended_by.is_not(None))
    )
    delete_rows(
        incidents,
        incidents.c.status == "resolved",
        incidents.c.resolved_at < cutoff,
        # Resolved manually while still firing: deleting the alert would cause a new notification.
        ~sa.exists().where(alerts.c.incident_id == incidents.c.id, IS_UNRESOLVED_ALERT),
        ~sa.exists().where(notification_states.c.incident_id == incidents.c.id),
        ~sa.exists().where(deliveries.c.incident_id == incidents.c.id),
    )
    delete_rows(
        incidents, incidents.c.status == "merged", ~sa.exists().where(other_incidents.c.id == incidents.c.merged_into)
    )


def prune_sources(db: Database, cutoff: datetime) -> None:
    with db.read() as conn:
        source_ids = conn.scalars(sa.select(sources.c.id)).all()
    newer_code = code.alias()
    is_replaced = sa.exists().where(
        *(newer_code.c.source_id == code.c.source_id, newer_code.c.fileloc == code.c.fileloc),
        *(newer_code.c.last_seen_at > code.c.last_seen_at, newer_code.c.first_seen_at < cutoff),
    )
    conditions_by_table = {
        code: (code.c.last_seen_at < cutoff) & is_replaced,
        openlineage_runs: openlineage_runs.c.ended_at < cutoff,
        spools: spools.c.observed_at < cutoff,
    }
    for source_id in source_ids:
        for table, is_expired in conditions_by_table.items():
            delete_in_batches(db, table, table.c.source_id == source_id, is_expired, lock=Lock.SOURCE, row_id=source_id)
        _prune_versions(db, source_id, cutoff)


def _prune_versions(db: Database, source_id: int, cutoff: datetime) -> None:
    with db.read() as conn:
        # Every remaining incident shows what changed since its last good run.
        query = sa.select(sa.func.min(sa.func.coalesce(alerts.c.last_good_at, alerts.c.since)))
        cutoff = min(cutoff, conn.scalar(query.where(alerts.c.source_id == source_id)) or cutoff)
    newer_spans = version_spans.alias()
    is_replaced = sa.exists().where(
        build_same_series_condition(newer_spans),
        newer_spans.c.first_seen_at > version_spans.c.first_seen_at,
        newer_spans.c.first_seen_at < cutoff,
    )
    is_unused = file_texts.c.digest.not_in(sa.select(version_spans.c.value).filter_by(source_id=source_id, kind="file"))
    for table, is_expired in ((version_spans, is_replaced), (file_texts, is_unused)):
        delete_in_batches(db, table, table.c.source_id == source_id, is_expired, lock=Lock.SOURCE, row_id=source_id)
