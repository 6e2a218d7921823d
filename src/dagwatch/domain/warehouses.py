"""A warehouse's connection settings and query history types."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from dagwatch.domain.errors import DagwatchError, ModelFieldError
from dagwatch.domain.sql.dialects import require_dialect, resolve_dialect

WarehouseKind = Literal["postgres", "snowflake", "bigquery", "export"]

_REQUIRED_FIELDS = {
    "postgres": ("host", "database"),
    "snowflake": ("account", "username"),
    "bigquery": ("project", "region"),
    "export": ("namespace",),
}
_OPTIONAL_FIELDS = {
    "postgres": ("port", "username", "other_databases", "sslmode"),
    "snowflake": ("role", "compute"),
    "bigquery": (),
    "export": ("dialect", "database"),
}
_COMMON_FIELDS = ("kind", "namespace", "source", "poll_s")
# The pattern of each field, and the message for a value that does not match it.
_FIELD_FORMATS = {
    "host": (r"[\w.:-]+", "Enter only a host name or IP address, such as db.example.com."),
    "account": (r"[\w.-]+", "Enter only the account identifier, such as org-account."),
    "project": (r"[a-z0-9.:-]+", "Enter the project ID, which is lowercase, such as my-project."),
    "region": (r"[A-Za-z0-9-]+", "Enter a region, such as eu or us-central1."),
    "namespace": (
        r"[A-Za-z][\w+.-]*(://[^@?\s]*)?",
        "Enter a namespace such as redshift://cluster.region:5439, without spaces, credentials or a query.",
    ),
}


class WarehouseSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    kind: WarehouseKind
    host: str | None = None
    port: int | None = Field(None, ge=1, le=65_535)
    database: str | None = Field(None, description="PostgreSQL: the database to read. Export: the default database")
    other_databases: list[str] = Field([], description="Other databases on the same server whose queries are read")
    sslmode: Literal["disable", "prefer", "require", "verify-ca", "verify-full"] | None = None
    username: str | None = Field(None, description="Without one, a PostgreSQL log can only be imported")
    account: str | None = None
    role: str | None = None
    compute: str | None = Field(None, description="The Snowflake virtual warehouse that runs the history query")
    project: str | None = None
    region: str | None = None
    dialect: str | None = Field(None, description="Defaults to the scheme of `namespace`")
    namespace: str | None = Field(
        None,
        description="As in OpenLineage, such as redshift://cluster.region:5439. Default: from host or account",
    )
    source: str | None = Field(None, description="Match tags to this source's tasks only")
    poll_s: int | None = Field(None, ge=10, le=604_800, description="By default 120 for PostgreSQL, else 3600")

    @field_validator(*_FIELD_FORMATS)
    @classmethod
    def _check_format(cls, value: str | None, info: ValidationInfo) -> str | None:
        pattern, message = _FIELD_FORMATS[str(info.field_name)]
        if value is not None and not re.fullmatch(pattern, value):
            raise ValueError(message)
        return value

    @model_validator(mode="after")
    def _check_kind_fields(self) -> Self:
        provided_fields = {name for name in WarehouseSettings.model_fields if getattr(self, name)}
        if missing_fields := [name for name in _REQUIRED_FIELDS[self.kind] if name not in provided_fields]:
            raise ModelFieldError(
                "Enter a value.",
                field=missing_fields[0],
                detail=f"a warehouse of kind {self.kind} needs {' and '.join(missing_fields)}",
            )
        if unsupported_fields := sorted(
            provided_fields - {*_REQUIRED_FIELDS[self.kind], *_OPTIONAL_FIELDS[self.kind], *_COMMON_FIELDS}
        ):
            raise ValueError(f"a warehouse of kind {self.kind} takes no {' or '.join(unsupported_fields)}")
        try:
            require_dialect(self.dialect or "generic")
        except DagwatchError as error:
            raise ModelFieldError(error.message, field="dialect") from None
        return self

    @property
    def is_polled(self) -> bool:
        return self.kind == "bigquery" or bool(self.username)

    @property
    def interval_s(self) -> int:
        # Reading PostgreSQL's log is free, but a history query starts a billed warehouse.
        return self.poll_s or (120 if self.kind == "postgres" else 3600)

    @property
    def dataset_namespace(self) -> str:
        authority = f"{self.host}:{self.port or 5432}" if self.host else self.account
        return self.namespace or (f"{self.kind}://{authority}" if authority else self.kind)

    @property
    def sql_dialect(self) -> str:
        if self.kind != "export":
            return self.kind
        return resolve_dialect(self.dialect or self.dataset_namespace.partition(":")[0])

    def has_same_endpoint(self, other: Self) -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in ("kind", "host", "port", "account"))


class HistoryRow(NamedTuple):
    """A successful query. `sql` still contains literals, so it must never be stored or logged."""

    id: str
    started_at: datetime
    sql: str
    # The query tag, labels or application name.
    tag: str | Mapping[str, object] | None = None
    database: str | None = None
    schema: str | None = None
    session: str | None = None
    # Full table names, where the warehouse records them.
    reads: tuple[tuple[str, ...], ...] = ()
    writes: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class QueryHistory:
    rows: Iterator[HistoryRow]
    # Where the next poll resumes. Each reader subtracts more than its warehouse's reporting lag from this time.
    watermark: datetime
    # The message that a connection test shows.
    summary: str
