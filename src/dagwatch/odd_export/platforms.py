"""The configuration and status of each source's connection to an ODD Platform."""

import re
from datetime import datetime
from urllib.parse import urlsplit

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.changes import Ciphertext, Values
from dagwatch.catalog.sources import Source
from dagwatch.catalog.writer import Changes
from dagwatch.connectors.odd.oddrns import format_oddrn
from dagwatch.db.encryption import encrypt_secret
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.catalog import dags, runs
from dagwatch.db.tables.odd import odd_dags, odd_platforms
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import DagwatchError, NotFoundError

INITIAL_RUN_COUNT = 1000
_PLATFORM_URL_QUERY = sa.select(odd_platforms.c.url).where(odd_platforms.c.source_id == sa.bindparam("source_id"))


class OddPlatform(BaseModel):
    source: str
    url: str
    oddrn: str
    published_at: datetime | None
    error: str | None


def list_platforms(conn: sa.Connection) -> list[OddPlatform]:
    dag_error_query = sa.select(dags.c.dag_id + ": " + odd_dags.c.error).join_from(odd_dags, dags)
    dag_error_query = dag_error_query.where(dags.c.source_id == sources.c.id, odd_dags.c.error.is_not(None)).limit(1)
    error = sa.func.coalesce(odd_platforms.c.error, dag_error_query.scalar_subquery()).label("error")
    query = sa.select(sources.c.name.label("source"), *odd_platforms.c["url", "oddrn", "published_at"], error)
    rows = conn.execute(query.join_from(odd_platforms, sources).order_by(sources.c.name))
    return [OddPlatform(**row) for row in rows.mappings()]


def find_platform_values(conn: sa.Connection, source_name: str) -> Values:
    row = conn.execute(sa.select(odd_platforms).join(sources).where(sources.c.name == source_name)).first()
    return {"url": row.url, "oddrn": row.oddrn, "token": Ciphertext(row.token)} if row else None


def connect_platform(
    conn: sa.Connection, source: Source, url: str, token: str, oddrn: str | None, now: datetime
) -> OddPlatform:
    """Start or restart publishing `source`. Enqueues all of its DAGs and its latest INITIAL_RUN_COUNT runs."""
    url, token = _validate_url(url), token.strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise DagwatchError("token must be printable ASCII with no spaces. Copy it from the ODD Platform.")
    is_this_source = odd_platforms.c.source_id == source.id
    # Default to the stored ODDRN: a different one would duplicate every DAG in the platform.
    oddrn = oddrn or conn.scalar(sa.select(odd_platforms.c.oddrn).where(is_this_source))
    oddrn = (oddrn or format_oddrn("//airflow", host=source.name)).strip().rstrip("/")
    if not re.fullmatch(r"//airflow/[^\x00]+", oddrn):
        raise DagwatchError(f"oddrn must have the format //airflow/host/NAME, not {oddrn!r}.")
    if conn.scalar(
        sa.select(sa.exists().where(~is_this_source, odd_platforms.c.url == url, odd_platforms.c.oddrn == oddrn))
    ):
        raise DagwatchError(f"Another source already publishes to this url as oddrn={oddrn} and would be overwritten.")
    row = {
        "source_id": source.id,
        "url": url,
        "token": encrypt_secret(conn, token),
        "oddrn": oddrn,
        "is_registered": False,
    }
    upsert_rows(conn, odd_platforms, [row | {"published_at": None, "error": None, "failures": 0, "retry_at": None}])
    conn.execute(odd_dags.delete().where(odd_dags.c.dag_pk.in_(sa.select(dags.c.id).filter_by(source_id=source.id))))
    schedule_jobs(conn, JobKind.EXPORT_ODD_SOURCE, [source.id], now)
    latest_runs_query = (
        sa.select(runs.c.id).filter_by(source_id=source.id).order_by(runs.c.sort_at.desc()).limit(INITIAL_RUN_COUNT)
    )
    schedule_jobs(conn, JobKind.EXPORT_ODD_RUN, conn.scalars(latest_runs_query), now)
    return OddPlatform(source=source.name, url=url, oddrn=oddrn, published_at=None, error=None)


def disconnect_platform(conn: sa.Connection, source: Source) -> None:
    if not conn.execute(odd_platforms.delete().where(odd_platforms.c.source_id == source.id)).rowcount:
        raise NotFoundError(f"Source {source.name!r} is not published to an ODD Platform.")


def enqueue_changes(conn: sa.Connection, source_id: int, changes: Changes, now: datetime) -> None:
    changed_dag_pks = changes.dags | changes.dags_with_changed_tasks | changes.dags_with_changed_runs
    if (changed_dag_pks or changes.runs) and conn.scalar(_PLATFORM_URL_QUERY, {"source_id": source_id}):
        schedule_jobs(conn, JobKind.EXPORT_ODD_DAG, changed_dag_pks, now)
        schedule_jobs(conn, JobKind.EXPORT_ODD_RUN, changes.runs, now)


def _validate_url(url: str) -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", url) or re.search("[@?#]", url):
        raise DagwatchError(
            "url must be an http or https URL without credentials, query or fragment, such as https://odd.example.com."
        )
    return url
