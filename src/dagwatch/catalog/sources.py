"""Creates, reads, updates and deletes sources, the monitored Airflow installations."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa

from dagwatch.auth.scope import UNRESTRICTED, AccessScope
from dagwatch.catalog.source_code import delete_code
from dagwatch.db.bulk import Row
from dagwatch.db.encryption import decrypt_secret, encrypt_secret
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.tables.sources import sources
from dagwatch.domain.airflow_urls import build_airflow_url
from dagwatch.domain.errors import ConflictError, DagwatchError, NotFoundError
from dagwatch.domain.name_validation import check_name
from dagwatch.domain.sources import Credentials, SourceOptions

_SELECT_ALL = sa.select(sources).order_by(sources.c.name)
_SELECT_BY_ID = sa.select(sources).where(sources.c.id == sa.bindparam("id"))


@dataclass(frozen=True)
class Source:
    id: int
    name: str
    # The base URL of Airflow's API. None for a push-only source.
    url: str | None
    options: SourceOptions
    has_credentials: bool
    airflow_version: str | None
    # The base URL of Airflow's web UI, if known.
    web_url: str | None

    def get_airflow_url(
        self,
        dag_id: str,
        run_id: str | None = None,
        task_id: str | None = None,
        map_index: int = -1,
        try_number: int = 0,
    ) -> str | None:
        """Returns the URL of a DAG, a run or a try in Airflow's UI."""
        return build_airflow_url(self.web_url, self.airflow_version, dag_id, run_id, task_id, map_index, try_number)


def _build_source(row: Row) -> Source:
    options = SourceOptions.model_validate(row.options)
    web_url = options.web_url or row.url or row.web_url
    return Source(row.id, row.name, row.url, options, row.credentials is not None, row.airflow_version, web_url)


def list_sources(conn: sa.Connection) -> list[Source]:
    return [_build_source(row) for row in conn.execute(_SELECT_ALL)]


def list_visible_sources(conn: sa.Connection, scope: AccessScope) -> list[Source]:
    return [_build_source(row) for row in conn.execute(_SELECT_ALL.where(scope.includes_source(sources.c.id)))]


def get_visible_source(conn: sa.Connection, scope: AccessScope, name: str) -> Source:
    row = conn.execute(sa.select(sources).where(sources.c.name == name, scope.includes_source(sources.c.id))).first()
    if row is None:
        raise NotFoundError(f"There is no source named {name!r}.")
    return _build_source(row)


def find_source_by_id(conn: sa.Connection, source_id: int) -> Source | None:
    row = conn.execute(_SELECT_BY_ID, {"id": source_id}).first()
    return _build_source(row) if row else None


def get_permitted_source_ids(conn: sa.Connection, source: Source) -> set[int]:
    """Returns the ids of `source` and of the sources that it may attach jobs and checks to."""
    if not source.options.attach_to:
        return {source.id}
    return {source.id, *conn.scalars(sa.select(sources.c.id).where(sources.c.name.in_(source.options.attach_to)))}


def get_source(conn: sa.Connection, name: str) -> Source:
    return get_visible_source(conn, UNRESTRICTED, name)


def add_source(
    conn: sa.Connection,
    name: str,
    now: datetime,
    url: str | None = None,
    credentials: Credentials | None = None,
    options: SourceOptions | None = None,
) -> Source:
    if conn.scalar(sa.select(sources.c.id).where(sources.c.name == check_name(name, "source"))):
        raise ConflictError(f"A source named {name!r} already exists.", field="name")
    conn.execute(sources.insert().values(name=name, options={}, created_at=now))
    return update_source(conn, get_source(conn, name), now, url, credentials, options or SourceOptions())


def update_source(
    conn: sa.Connection,
    source: Source,
    now: datetime,
    url: str | None,
    credentials: Credentials | None,
    options: SourceOptions,
) -> Source:
    """Stores a URL and options that `source_config` has validated. Omitted `credentials` keep their value."""
    values: dict[str, Any] = {"url": url, "options": options.model_dump(exclude_defaults=True)}
    if url is None:
        if credentials:
            raise DagwatchError(
                f"Source {source.name!r} has credentials but no URL. Set the URL of its Airflow.", field="url"
            )
        values["credentials"] = None
    elif credentials:
        values["credentials"] = encrypt_secret(conn, credentials.model_dump_json())
    elif source.has_credentials:
        require_same_host(source, url)
    conn.execute(sources.update().where(sources.c.id == source.id).values(values))
    if not options.source_code:
        delete_code(conn, source.id)
    if url:
        schedule_jobs(conn, JobKind.PULL_SOURCE, [source.id], now)
    return get_source(conn, source.name)


def require_same_host(source: Source, url: str) -> None:
    if urlsplit(source.url or "")[:2] != urlsplit(url)[:2]:
        raise DagwatchError(
            "The scheme, host or port of the URL changed, so the credentials must be entered again.", field="url"
        )


def remove_source(conn: sa.Connection, source: Source, now: datetime) -> None:
    """Deletes a source with all of its history and its push tokens."""
    conn.execute(sources.delete().where(sources.c.id == source.id))
    # A later source with the same name must not inherit the grants.
    for other in list_sources(conn):
        if source.name in other.options.attach_to:
            attach_to = [name for name in other.options.attach_to if name != source.name]
            options = other.options.model_dump(exclude_defaults=True) | {"attach_to": attach_to}
            conn.execute(sources.update().where(sources.c.id == other.id).values(options=options))
    schedule_jobs(conn, JobKind.GROUP_ALERTS, [""], now)


def load_credentials(conn: sa.Connection, source: Source) -> Credentials | None:
    ciphertext = conn.scalar(sa.select(sources.c.credentials).where(sources.c.id == source.id))
    return Credentials.model_validate_json(decrypt_secret(conn, ciphertext)) if ciphertext else None
