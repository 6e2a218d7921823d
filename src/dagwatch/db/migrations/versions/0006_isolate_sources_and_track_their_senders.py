"""Isolate the checks and jobs of each source, and track invalid input, filtered senders and event activity"""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text, Time

revision = "0006"
down_revision = "0005"

HISTORY_MINUTES = 8 * 7 * 24 * 60


def upgrade() -> None:
    _create_source_table(
        "invalid_inputs",
        [],
        sa.Column("item_count", sa.BigInteger, nullable=False),
        sa.Column("last_error", Text, nullable=False),
        sa.Column("last_received_at", Time, nullable=False),
    )
    _create_source_table(
        "filtered_watermarks",
        ["method", "filter_key"],
        sa.Column("first_received_at", Time, nullable=False),
        sa.Column("last_received_at", Time, nullable=False),
        sa.Column("watermark", Time, nullable=False),
        sa.Column("interval_s", sa.Float),
    )
    event_activity = _create_source_table(
        "event_activity",
        [],
        sa.Column("last_minute", sa.BigInteger, nullable=False),
        sa.Column("bitmap", sa.LargeBinary, nullable=False),
        sa.Column("last_root_run", Text),
    )
    op.add_column("lineage_details", sa.Column("reported_by", sa.BigInteger))
    op.execute(
        "UPDATE lineage_nodes SET canonical_id = NULL WHERE kind = 'job' AND canonical_id IS NOT NULL AND NOT EXISTS ("
        "SELECT 1 FROM lineage_nodes AS parent "
        "WHERE parent.id = lineage_nodes.canonical_id AND parent.source_id = lineage_nodes.source_id)"
    )
    _scope_checks(op.get_bind())
    _seed_activity(op.get_bind(), event_activity)


def _create_source_table(name: str, key_names: list[str], *columns: sa.schema.SchemaItem) -> sa.Table:
    return op.create_table(
        name,
        sa.Column("source_id", RowId, nullable=False),
        *(sa.Column(key_name, Text, nullable=False) for key_name in key_names),
        *columns,
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name=f"fk_{name}_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", *key_names, name=f"pk_{name}"),
    )


def _scope_checks(conn: sa.Connection) -> None:
    """A failing check goes to the source of its alert. A passing one does not name a source, so each gets a copy."""
    checks = sa.table(
        "checks",
        sa.column("key", Text),
        sa.column("passed", sa.Boolean),
        sa.column("observed_at", Time),
        sa.column("alert_key", Json),
    )
    source_ids = conn.scalars(sa.text("SELECT id FROM sources")).all()
    rows = [
        row._asdict() | {"key": f"{source_id}:{row.key}"}
        for row in conn.execute(sa.select(checks)).all()
        for source_id in (row.alert_key[:1] if row.alert_key else source_ids)
    ]
    conn.execute(checks.delete())
    if rows:
        conn.execute(checks.insert(), rows)


def _seed_activity(conn: sa.Connection, event_activity: sa.Table) -> None:
    """Learns from the stored runs, so that a source that is already idle is reported too."""
    now = datetime.now(UTC)
    runs = sa.table("runs", sa.column("source_id"), sa.column("started_at", Time), sa.column("sort_at", Time))
    jobs = sa.table(
        "queued_jobs", sa.column("kind"), sa.column("key"), sa.column("due_at", Time), sa.column("failures")
    )
    query = sa.text("SELECT DISTINCT source_id FROM ingestion_methods WHERE method IN ('openlineage', 'odd')")
    for source_id in conn.scalars(query).all():
        is_recent = runs.c.sort_at.between(now - timedelta(minutes=HISTORY_MINUTES), now)
        rows = conn.execute(
            sa.select(runs.c.started_at, runs.c.sort_at).where(runs.c.source_id == source_id, is_recent)
        )
        if minutes := {
            int(min(max(row.started_at or row.sort_at, row.sort_at), now).timestamp()) // 60 for row in rows
        }:
            last_minute = max(minutes)
            bitmap = sum(1 << last_minute - minute for minute in minutes).to_bytes(HISTORY_MINUTES // 8 + 1)
            conn.execute(event_activity.insert().values(source_id=source_id, last_minute=last_minute, bitmap=bitmap))
        job_key = {"kind": "judge_source", "key": str(source_id)}
        if not conn.execute(sa.select(jobs.c.key).filter_by(**job_key)).first():
            conn.execute(jobs.insert().values(**job_key, due_at=now, failures=0))
