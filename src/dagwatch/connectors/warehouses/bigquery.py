"""Reads BigQuery's jobs view."""

import importlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from typing import Any

from dagwatch.domain.errors import DagwatchError, UpstreamError
from dagwatch.domain.warehouses import HistoryRow, QueryHistory, WarehouseSettings

# The view is partitioned by creation_time, and a query may run for six hours after that.
OVERLAP = timedelta(hours=7)

# Each statement of a script is a separate job. Jobs in a transaction are returned only after it has committed.
JOBS_QUERY = """
WITH jobs AS (
  SELECT job_id, parent_job_id, project_id, creation_time, query, labels, statement_type, transaction_id,
         referenced_tables, destination_table, state = 'DONE' AND error_result IS NULL AS succeeded
  FROM `{project}`.`region-{region}`.INFORMATION_SCHEMA.JOBS
  WHERE creation_time >= @since
)
SELECT job.job_id, job.parent_job_id, job.project_id, job.creation_time, job.query, job.labels,
       script.labels AS script_labels, job.referenced_tables, job.destination_table
FROM jobs AS job
LEFT JOIN jobs AS script ON script.job_id = job.parent_job_id
LEFT JOIN (
  SELECT DISTINCT transaction_id FROM jobs WHERE statement_type = 'COMMIT_TRANSACTION' AND succeeded
) AS commits ON commits.transaction_id = job.transaction_id
WHERE job.succeeded AND IFNULL(job.statement_type, '') != 'SCRIPT'
  AND (job.transaction_id IS NULL OR commits.transaction_id IS NOT NULL)
ORDER BY job.creation_time
"""


@contextmanager
def open_jobs(
    settings: WarehouseSettings, service_account_key: str | None, since: datetime, now: datetime
) -> Iterator[QueryHistory]:
    """Without `service_account_key`, the client uses Google's application default credentials."""
    try:
        bigquery, api_exceptions, auth_exceptions = map(
            importlib.import_module, ("google.cloud.bigquery", "google.api_core.exceptions", "google.auth.exceptions")
        )
    except ImportError:
        raise DagwatchError("BigQuery's client is not installed. Install dagwatch[bigquery].") from None
    client_options = {"project": settings.project, "location": settings.region}
    try:
        try:
            client = (
                bigquery.Client.from_service_account_info(json.loads(service_account_key), **client_options)
                if service_account_key
                else bigquery.Client(**client_options)
            )
        except ValueError, TypeError, AttributeError:
            raise DagwatchError(
                "The secret must be the complete JSON key of a service account.", field="secret"
            ) from None
        with closing(client):
            parameters = [bigquery.ScalarQueryParameter("since", "TIMESTAMP", since - OVERLAP)]
            sql = JOBS_QUERY.format(project=settings.project, region=str(settings.region).lower())
            job = client.query(sql, job_config=bigquery.QueryJobConfig(query_parameters=parameters), timeout=60)
            rows = job.result(page_size=10_000, timeout=600)
            yield QueryHistory(map(_build_history_row, rows), now, "Connected. The jobs view can be read.")
    except (api_exceptions.GoogleAPIError, auth_exceptions.GoogleAuthError, OSError) as error:
        raise UpstreamError(f"BigQuery: {error}") from None


def _build_history_row(job: Mapping[str, Any]) -> HistoryRow:
    return HistoryRow(
        id=job["job_id"],
        started_at=job["creation_time"],
        sql=job["query"] or "",
        tag={label["key"]: label["value"] for label in [*(job["script_labels"] or ()), *(job["labels"] or ())]},
        database=job["project_id"],
        session=job["parent_job_id"],
        reads=_get_table_names(job["referenced_tables"] or ()),
        writes=_get_table_names([job["destination_table"]]),
    )


def _get_table_names(tables: Iterable[Mapping[str, str] | None]) -> tuple[tuple[str, ...], ...]:
    """Skips datasets whose name starts with an underscore, which contain anonymous query results."""
    return tuple(
        (table["project_id"], table["dataset_id"], table["table_id"].partition("$")[0])
        for table in tables
        if table and table["dataset_id"] and not table["dataset_id"].startswith("_")
    )
