"""Add the history of files and versions, and fill it from the stored DAG files."""

import hashlib
from itertools import groupby
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import RowId, Text, Time

revision = "0015"
down_revision = "0014"

_CODE = sa.table(
    "code",
    sa.column("source_id"),
    *(sa.column(name, Text) for name in ("fileloc", "text")),
    *(sa.column(name, Time) for name in ("first_seen_at", "last_seen_at")),
)


def upgrade() -> None:
    version_spans = op.create_table(
        "version_spans",
        sa.Column("source_id", RowId, sa.ForeignKey("sources.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("kind", Text, primary_key=True),
        sa.Column("name", Text, primary_key=True),
        sa.Column("method", Text, primary_key=True),
        sa.Column("first_seen_at", Time, primary_key=True),
        sa.Column("last_seen_at", Time, nullable=False),
        sa.Column("value", Text, nullable=False),
        sa.Column("modified_at", Time),
        sa.Column("unchanged_at", Time),
    )
    op.create_index("ix_version_spans_source_id_first_seen_at", "version_spans", ["source_id", "first_seen_at"])
    file_texts = op.create_table(
        "file_texts",
        sa.Column("source_id", RowId, sa.ForeignKey("sources.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("digest", Text, primary_key=True),
        sa.Column("text", Text, nullable=False),
    )
    conn, stored_texts = op.get_bind(), set()
    for source_id, fileloc in conn.execute(sa.select(_CODE.c.source_id, _CODE.c.fileloc).distinct()).all():
        digest_by_time: dict[Any, str] = {}
        for row in conn.execute(sa.select(_CODE).filter_by(source_id=source_id, fileloc=fileloc)).all():
            text = "\n".join(row.text.splitlines())
            digest = hashlib.sha256(text.encode()).hexdigest()[:32]
            digest_by_time |= dict.fromkeys((row.first_seen_at, row.last_seen_at), digest)
            if (source_id, digest) not in stored_texts:
                stored_texts.add((source_id, digest))
                conn.execute(file_texts.insert().values(source_id=source_id, digest=digest, text=text))
        key = {"source_id": source_id, "kind": "file", "name": fileloc, "method": ""}
        for digest, group in groupby(sorted(digest_by_time.items()), itemgetter(1)):
            times = [time for time, _ in group]
            conn.execute(
                version_spans.insert().values(**key, first_seen_at=times[0], last_seen_at=times[-1], value=digest)
            )
