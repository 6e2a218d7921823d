"""Reads the versions of providers and DAGs. Both are optional, so a failed request does not fail the sync."""

from datetime import datetime

from msgspec import UNSET, UnsetType

from dagwatch.connectors.airflow import pagination, translate
from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, Row, build_api_path
from dagwatch.domain.facts import DagVersion, Package

MAX_DAG_VERSIONS = 20


def fetch_providers(airflow: AirflowClient) -> list[Package] | UnsetType:
    """Airflow's Viewer role may not list providers in every version."""
    try:
        return [Package(str(row["package_name"]), str(row["version"])) for row in pagination.list_providers(airflow)]
    except AirflowError, LookupError, TypeError:
        return UNSET


def fetch_dag_versions(airflow: AirflowClient, dag_id: str, details: Row, since: datetime) -> list[DagVersion]:
    """Returns the latest version from `details`, with the earlier ones if it was created after `since`."""
    if not (latest_row := details.get("latest_dag_version")):
        return []
    versions = _parse_versions(dag_id, [latest_row])
    if latest_row["version_number"] > 1 and any(version.observed_at > since for version in versions):
        path = build_api_path("dags", dag_id, "dagVersions")
        try:
            rows = airflow.get(path, order_by="-version_number", limit=MAX_DAG_VERSIONS)["dag_versions"]
        except AirflowError:
            return versions
        return _parse_versions(dag_id, rows)
    return versions


def _parse_versions(dag_id: str, rows: list[Row]) -> list[DagVersion]:
    return [
        DagVersion(observed_at=created_at, modified_at=created_at, dag_id=dag_id, number=row["version_number"])
        for row in rows
        if (created_at := translate.parse_time(row["created_at"]))
    ]
