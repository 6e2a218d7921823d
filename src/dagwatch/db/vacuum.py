"""Rebuilds a SQLite file after a migration, because its free pages and its WAL still hold the old values of rows."""

import logging

import sqlalchemy as sa

log = logging.getLogger(__name__)


def request_vacuum(conn: sa.Connection) -> None:
    """VACUUM cannot run in a transaction. The request commits with the transaction, so it survives a crash."""
    if conn.dialect.name == "sqlite":
        conn.exec_driver_sql("PRAGMA user_version = 1")


def vacuum_if_requested(engine: sa.Engine) -> None:
    if engine.dialect.name != "sqlite":
        return
    with engine.connect() as conn:
        if not conn.exec_driver_sql("PRAGMA user_version").scalar():
            return
        try:
            conn.exec_driver_sql("VACUUM")
            is_blocked = conn.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            if not is_blocked:
                conn.exec_driver_sql("PRAGMA user_version = 0")
        except sa.exc.OperationalError as error:
            log.warning("VACUUM failed (%s), so the database file keeps deleted text until the next start.", error.orig)
