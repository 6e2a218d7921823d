"""Backup and restore. A backup is one SQLite file, whichever database it was taken from."""

import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa
import tenacity

from dagwatch.db import tables  # noqa: F401
from dagwatch.db.encryption import check_key
from dagwatch.db.engine import Database, open_database
from dagwatch.db.migrations import get_revision
from dagwatch.db.schema import metadata
from dagwatch.db.tables.auth import users
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import ConflictError, DagwatchError

COPY_BATCH_SIZE = 2000


def create_backup(db: Database, file: Path) -> None:
    """Writes a consistent snapshot to `file` while the server keeps running. `file` is created atomically."""
    if file.exists():
        raise ConflictError(f"{file} already exists.")
    with tempfile.TemporaryDirectory(dir=file.parent) as temporary_directory, db.read() as conn:
        temporary_file = Path(temporary_directory, "backup")
        if conn.dialect.name == "sqlite":
            temporary_file.touch(mode=0o600)
            conn.execute(sa.text("VACUUM INTO :file"), {"file": str(temporary_file)})
        else:
            with closing(_open_sqlite_file(db, temporary_file)) as backup_db, backup_db.write() as target_conn:
                _copy_tables(conn.execution_options(isolation_level="REPEATABLE READ"), target_conn)
        temporary_file.rename(file)


def restore_backup(db: Database, file: Path, *, replace: bool) -> None:
    """Replaces the contents of the database with the backup in `file`, in one transaction."""
    with tempfile.TemporaryDirectory(dir=db.settings.home) as temporary_directory:
        # A backup from an earlier release is migrated, so open a copy and leave `file` unmodified.
        temporary_file = Path(shutil.copyfile(file, Path(temporary_directory, "backup")))
        _validate_backup(db, temporary_file, file)
        with (
            closing(_open_sqlite_file(db, temporary_file)) as backup_db,
            backup_db.write() as source_conn,
            db.write() as target_conn,
        ):
            check_key(source_conn)
            if not replace and any(
                target_conn.scalar(sa.select(sa.exists(table.select()))) for table in (sources, users)
            ):
                raise ConflictError("This database already has sources or users. Add --replace to overwrite them.")
            _truncate_tables(target_conn)
            _copy_tables(source_conn, target_conn)


def _open_sqlite_file(db: Database, file: Path) -> Database:
    return open_database(db.settings, sa.URL.create("sqlite", database=str(file)))


def _validate_backup(db: Database, temporary_file: Path, file: Path) -> None:
    with closing(Database(db.settings, sa.URL.create("sqlite", database=str(temporary_file)))) as backup_db:
        try:
            with backup_db.read() as conn:
                is_intact = get_revision(conn) and conn.scalar(sa.text("PRAGMA quick_check")) == "ok"
                if is_intact and sa.inspect(conn).has_table("key_check"):
                    return
        except sa.exc.DatabaseError:
            pass
    raise DagwatchError(f"{file} is not a backup made by `dagwatch backup`, or it is damaged.")


def _truncate_tables(conn: sa.Connection) -> None:
    if conn.dialect.name == "postgresql":
        # A running server locks these tables in another order. Timing out before deadlock detection aborts neither.
        conn.exec_driver_sql("SET LOCAL lock_timeout = '300ms'")
        retry_on_lock_timeout = tenacity.retry_if_exception_type(sa.exc.OperationalError)
        for attempt in tenacity.Retrying(
            retry=retry_on_lock_timeout, stop=tenacity.stop_after_attempt(200), reraise=True
        ):
            with attempt, conn.begin_nested():
                conn.exec_driver_sql("TRUNCATE " + ", ".join(f'"{name}"' for name in metadata.tables))
    else:
        for table in reversed(metadata.sorted_tables):
            conn.execute(table.delete())


def _copy_tables(source_conn: sa.Connection, target_conn: sa.Connection) -> None:
    for table in metadata.sorted_tables:
        for rows in (
            source_conn.execute(table.select().execution_options(yield_per=COPY_BATCH_SIZE)).mappings().partitions()
        ):
            target_conn.execute(table.insert(), [dict(row) for row in rows])
        if target_conn.dialect.name == "postgresql" and (id_column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, id_column.name)
            target_conn.execute(sa.select(sa.func.setval(sequence, sa.func.max(id_column))))
