"""The shared table metadata, and column types that behave identically on SQLite and PostgreSQL."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

# SQLite auto-increments a primary key only if its declared type is exactly INTEGER.
RowId = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Json = sa.JSON(none_as_null=True)


def clamp_time(time: datetime) -> datetime:
    """Clamps to the years 1000-9000. A time near datetime's limits would overflow when read or in arithmetic."""
    return time if 1000 < time.year < 9000 else datetime(min(max(time.year, 1000), 9000), 1, 1, tzinfo=UTC)


class Time(sa.TypeDecorator[datetime]):
    """A timezone-aware UTC time. SQLite stores it as microseconds since 1970, which is compact and fast to read."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> TypeEngine[Any]:
        return sa.BigInteger() if dialect.name == "sqlite" else sa.DateTime(timezone=True)

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Any] | None:
        if dialect.name != "sqlite":
            return lambda time: None if time is None else clamp_time(time)
        return lambda time: None if time is None else (clamp_time(time) - EPOCH) // MICROSECOND

    def result_processor(self, dialect: sa.Dialect, coltype: Any) -> Callable[[Any], Any] | None:
        if dialect.name != "sqlite":
            return None
        return lambda microseconds: None if microseconds is None else EPOCH + microseconds * MICROSECOND


class Text(sa.TypeDecorator[str]):
    """Text in which NUL is replaced by U+FFFD, because PostgreSQL rejects NUL."""

    impl = sa.Text
    cache_ok = True

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], Any]:
        return lambda text: None if text is None else text.replace("\0", "\ufffd")


def primary_key_column() -> sa.Column[int]:
    return sa.Column("id", RowId, primary_key=True)


def foreign_key_column(name: str, table: str, *, primary_key: bool = False, nullable: bool = False) -> sa.Column[int]:
    """Builds a column that references the id of `table`, with ON DELETE CASCADE."""
    foreign_key = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, RowId, foreign_key, primary_key=primary_key, nullable=nullable)
