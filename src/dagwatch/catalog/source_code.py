"""Stores, reads and deletes the text of each DAG file. `versions.py` has the history that incidents compare."""

import hashlib

import sqlalchemy as sa

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.versions import delete_file_versions
from dagwatch.db.statements import build_insert, build_sql_max, build_sql_min
from dagwatch.db.tables.catalog import code
from dagwatch.db.tables.pull import cursors
from dagwatch.db.tables.sources import sources
from dagwatch.domain.facts import SourceCode
from dagwatch.domain.sources import SourceOptions


def store_code(conn: sa.Connection, source_id: int, facts: list[SourceCode]) -> set[str]:
    """Returns the files whose current text changed. The source's source_code option must be enabled."""
    if not facts:
        return set()
    filelocs = {fact.fileloc for fact in facts}
    previous_digests = _load_current_digests(conn, source_id, filelocs)
    statement = build_insert(conn, code)
    seen_at_updates = {
        "first_seen_at": build_sql_min(code.c.first_seen_at, statement.excluded.first_seen_at),
        "last_seen_at": build_sql_max(code.c.last_seen_at, statement.excluded.last_seen_at),
    }
    conn.execute(
        statement.on_conflict_do_update(index_elements=["source_id", "fileloc", "digest"], set_=seen_at_updates),
        [
            {"source_id": source_id, "fileloc": fact.fileloc, "text": fact.text}
            | {"digest": hashlib.sha256(fact.text.encode()).hexdigest()[:32]}
            | dict.fromkeys(seen_at_updates, fact.observed_at)
            for fact in facts
        ],
    )
    return {
        fileloc
        for fileloc, digest in _load_current_digests(conn, source_id, filelocs).items()
        if previous_digests.get(fileloc) != digest
    }


def is_code_enabled(conn: sa.Connection, source_id: int) -> bool:
    """The option may have been disabled since the facts were prepared. The row lock delays a concurrent change."""
    options = conn.scalar(sa.select(sources.c.options).where(sources.c.id == source_id).with_for_update(read=True))
    return options is not None and SourceOptions.model_validate(options).source_code


def delete_code(conn: sa.Connection, source_id: int) -> None:
    """Also invalidates the cursors, so that the files are read again if the option is enabled before the next sync."""
    delete_file_versions(conn, source_id)
    if conn.execute(code.delete().where(code.c.source_id == source_id)).rowcount:
        for row in conn.execute(sa.select(cursors).where(cursors.c.source_id == source_id)).all():
            statement = cursors.update().filter_by(source_id=source_id, method=row.method)
            conn.execute(statement.values(cursor=row.cursor and row.cursor | {"scope": ""}))


def _load_current_digests(conn: sa.Connection, source_id: int, filelocs: set[str]) -> dict[str, str]:
    query = sa.select(code.c.fileloc, code.c.digest).where(code.c.source_id == source_id, code.c.fileloc.in_(filelocs))
    return {row.fileloc: row.digest for row in conn.execute(query.order_by(code.c.last_seen_at, code.c.digest))}


def is_file_visible(conn: sa.Connection, scope: AccessScope, source_id: int, path: str) -> bool:
    """A file's code and import error can be read only with access to all of its DAGs."""
    return not scope.is_restricted or bool(conn.scalar(sa.select(scope.includes_file(source_id, path))))


def read_code(conn: sa.Connection, source_id: int, fileloc: str) -> str | None:
    """Returns the current text of `fileloc`."""
    query = sa.select(code.c.text).where(code.c.source_id == source_id, code.c.fileloc == fileloc)
    text: str | None = conn.scalar(query.order_by(code.c.last_seen_at.desc(), code.c.digest.desc()).limit(1))
    return text
