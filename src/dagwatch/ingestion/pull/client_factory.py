"""Creates Airflow clients from a source's stored credentials, and tests connections."""

from datetime import UTC, datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.auth.airflow_sso import create_service_token
from dagwatch.catalog.sources import Source, load_credentials
from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.db.engine import Database
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.formatting import format_count
from dagwatch.domain.masking import mask_text
from dagwatch.domain.sources import Credentials

MIN_AIRFLOW_VERSION = (2, 5)


class ProbeResult(BaseModel):
    ok: bool
    message: str
    airflow_version: str | None = None
    dag_count: int | None = None


def open_airflow(db: Database, source: Source, *, retries: int = 3, timeout_s: float = 60) -> AirflowClient:
    """Use the result as a context manager, outside any database transaction."""
    if source.url is None:
        raise DagwatchError(f"Source {source.name!r} has no URL: it only receives pushes.")
    with db.read() as conn:
        credentials, key = load_credentials(conn, source), get_source_key(conn, source, source.url)
    ca_certificate, version = source.options.ca_certificate, source.airflow_version
    return AirflowClient(
        source.url, credentials, ca_certificate, retries=retries, timeout_s=timeout_s, version_hint=version, key=key
    )


def get_source_key(conn: sa.Connection, source: Source | None, url: str) -> str | None:
    """Like stored credentials, the key is sent only to the source's stored URL."""
    return create_service_token(conn, source.id, url, datetime.now(UTC)) if source and source.url == url else None


def probe_airflow(
    url: str, credentials: Credentials | None, ca_certificate: str | None, key: str | None = None
) -> ProbeResult:
    """Tests the connection with no retries and a short timeout, because a user waits for the result."""
    try:
        with AirflowClient(url, credentials, ca_certificate, retries=0, timeout_s=20, key=key) as airflow:
            dag_count = airflow.get("/dags", limit=1).get("total_entries", 0)
    except DagwatchError as error:
        return ProbeResult(ok=False, message=mask_text(str(error)))
    version = airflow.version_text
    if airflow.version < MIN_AIRFLOW_VERSION:
        return ProbeResult(ok=False, message=f"This is Airflow {version}. Dagwatch needs 2.5 or later.")
    message = f"Connected to Airflow {version}. The user can read {format_count(dag_count, 'DAG')}."
    return ProbeResult(ok=True, message=message, airflow_version=version, dag_count=dag_count)
