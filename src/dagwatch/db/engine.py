"""Database connections and transactions."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from dagwatch.db.encryption import load_keys
from dagwatch.db.errors import is_database_locked
from dagwatch.db.migrations import upgrade_schema
from dagwatch.db.vacuum import vacuum_if_requested
from dagwatch.domain.errors import DagwatchError
from dagwatch.settings import Settings, load_settings

# Detects an unreachable server that did not close its connections after about 30 seconds.
POSTGRESQL_TIMEOUTS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
SQLITE_TIMEOUT_S = 60
SQLITE_POLL_INTERVAL_S = 0.02

# How long another process may hold SQLite's write lock before `Database.write` fails. HTTP requests set a lower value.
lock_timeout_s = ContextVar[float]("lock_timeout_s", default=SQLITE_TIMEOUT_S)


class Database:
    def __init__(self, settings: Settings, url: sa.URL | None = None) -> None:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.settings = settings
        self.keys = load_keys(settings)
        self.engine = _create_engine(url or _get_database_url(settings)).execution_options(keys=self.keys)
        self._is_sqlite = self.engine.dialect.name == "sqlite"
        # At READ COMMITTED each statement sees the latest commits anyway, so a transaction only adds two round trips.
        self._read_engine = (
            self.engine if self._is_sqlite else self.engine.execution_options(isolation_level="AUTOCOMMIT")
        )
        # SQLite's busy handler polls for the write lock with sleeps. An in-process lock has lower latency.
        self._write_lock = threading.RLock()
        # The monotonic time of the first attempt that found the file locked since the last one that did not.
        self._locked_since: float | None = None

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self._read_engine.connect() as conn:
            yield conn

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Opens a transaction that commits when the block exits. Do not make network calls inside it."""
        if not self._is_sqlite:
            with self.engine.begin() as conn:
                yield conn
            return
        # `_write_lock` is released between attempts, so that no thread waits for the timeout of another.
        while True:
            with self._write_lock, self.engine.begin() as conn:
                if self._try_begin_immediate(conn):
                    yield conn
                    return
            time.sleep(SQLITE_POLL_INTERVAL_S)

    def _try_begin_immediate(self, conn: sa.Connection) -> bool:
        """Acquires SQLite's write lock up front, so that rows read in the transaction cannot become stale."""
        driver_connection: Any = conn.connection.driver_connection
        driver_connection.execute("PRAGMA busy_timeout=0")
        try:
            conn.exec_driver_sql("BEGIN IMMEDIATE")
        except sa.exc.OperationalError as error:
            if not is_database_locked(error):
                raise
            self._locked_since = self._locked_since or time.monotonic()
            if time.monotonic() - self._locked_since >= lock_timeout_s.get():
                raise
            return False
        finally:
            driver_connection.execute(f"PRAGMA busy_timeout={SQLITE_TIMEOUT_S * 1000}")
        self._locked_since = None
        return True

    def close(self) -> None:
        self.engine.dispose()


def open_database(settings: Settings | None = None, url: sa.URL | None = None) -> Database:
    """Opens the database, and creates or migrates its schema if necessary."""
    db = Database(settings or load_settings(), url)
    try:
        with db.write() as conn:
            upgrade_schema(conn)
        vacuum_if_requested(db.engine)
    except sa.exc.DatabaseError as error:
        raise DagwatchError(f"Cannot open the database {db.engine.url.set(query={})}: {error.orig}") from None
    return db


def _get_database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.home / "dagwatch.db"))
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except sa.exc.ArgumentError, ValueError:
        url = sa.URL.create("unreadable")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise DagwatchError("DAGWATCH_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.")


def _create_engine(url: sa.URL) -> sa.Engine:
    is_sqlite = url.drivername.startswith("sqlite")
    engine = sa.create_engine(
        url,
        json_serializer=_to_json,
        json_deserializer=msgspec.json.decode,
        hide_parameters=True,
        pool_size=10,
        pool_use_lifo=True,
        max_overflow=-1 if is_sqlite else 20,
        pool_pre_ping=not is_sqlite,
        connect_args={"timeout": SQLITE_TIMEOUT_S, "isolation_level": None}
        if is_sqlite
        else POSTGRESQL_TIMEOUTS | dict(url.query),
    )
    if is_sqlite:
        Path(str(url.database)).touch(mode=0o600)
    sa.event.listen(engine, "connect", _configure_sqlite if is_sqlite else _configure_postgresql)
    return engine


def _to_json(value: object) -> str:
    # PostgreSQL accepts an escaped NUL in JSON, but every query that inspects the value then fails.
    parts = msgspec.json.encode(value).decode().split("\\\\")
    return "\\\\".join(part.replace("\\u0000", "\\ufffd") for part in parts)


def _configure_sqlite(connection: Any, _: object) -> None:
    # synchronous=FULL makes a commit survive power loss, which an acknowledged push requires.
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")


def _configure_postgresql(connection: Any, _: object) -> None:
    # A replica that hangs or loses its network must not hold its locks indefinitely.
    connection.execute("SET TIME ZONE 'UTC'; SET idle_in_transaction_session_timeout = '2min'")
    # JIT compilation takes longer than any of our queries, and the default random_page_cost assumes a spinning disk.
    connection.execute("SET jit = off; SET random_page_cost = 1.1")
    connection.prepare_threshold, connection.prepared_max = 2, 500
    connection.commit()
