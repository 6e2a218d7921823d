"""Reads complete lists from Airflow, whose pages are silently capped, shift as rows change, and may be unordered."""

from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Any

from dagwatch.connectors.airflow.client import AirflowClient, AirflowError, Row, build_api_path
from dagwatch.domain.facts import Run

PAGE_SIZE = 2000
# With 300 rows reshuffled for each page of 100, 12 attempts miss a row about once in 7,000 times.
MAX_ATTEMPTS = 12

get_run_key = itemgetter("dag_id", "dag_run_id")
get_instance_key = itemgetter("dag_id", "dag_run_id", "task_id", "map_index")


class IncompleteListError(AirflowError):
    """A list could not be read completely. `rows` holds the rows that were received."""

    def __init__(self, message: str, rows: list[Row]):
        super().__init__(message)
        self.rows = rows


class TooManyRowsError(Exception):
    """A list's total_entries exceeds the caller's `max_rows`."""


def fetch_all_rows(
    fetch_page: Callable[[int], Row],
    list_name: str,
    get_key: Callable[[Row], Hashable],
    *,
    may_grow: bool = False,
    max_rows: int | None = None,
    max_attempts: int = MAX_ATTEMPTS,
) -> list[Row]:
    """Pages through `fetch_page(offset)[list_name]` until the number of distinct rows reaches total_entries."""
    rows: dict[Hashable, Row] = {}
    previous_keys: list[Hashable] | None = None
    totals: list[int] = []
    is_stable = False
    for _ in range(max_attempts):
        keys: list[Hashable] = []
        rows, totals = (rows, totals[-1:]) if is_stable else ({}, [])
        while True:
            response = fetch_page(len(keys))
            totals.append(response["total_entries"])
            if max_rows is not None and totals[-1] > max_rows:
                raise TooManyRowsError
            for row in response[list_name]:
                keys.append(get_key(row))
                rows[keys[-1]] = row
            # A caching proxy may return the same page for every offset.
            is_repeating = len(keys) > 2 * len(rows) + 10 * PAGE_SIZE
            if not response[list_name] or len(keys) >= totals[-1] or is_repeating:
                break
        # A row deleted between two requests makes the next page skip another row, although the count still matches.
        is_stable = totals == sorted(totals) if may_grow else len(set(totals)) == 1
        if is_stable and len(rows) >= totals[0]:
            return list(rows.values())
        if keys == previous_keys:
            break
        previous_keys = keys
    list_label = list_name.replace("_", " ")
    raise IncompleteListError(
        f"Airflow's list of {list_label} changed during pagination or had fewer rows than total_entries.",
        list(rows.values()),
    )


def _build_page_fetcher(airflow: AirflowClient, api_path: str, **query: Any) -> Callable[[int], Row]:
    return lambda offset: airflow.get(api_path, limit=PAGE_SIZE, offset=offset, **query)


def list_dags(airflow: AirflowClient, *, with_inactive: bool = False) -> list[Row]:
    """If a page after the first fails, raises IncompleteListError with the rows of the earlier pages."""
    rows: list[Row] = []
    inactive_filter = {"exclude_stale" if airflow.is_v3 else "only_active": "false"} if with_inactive else {}

    def fetch_page(offset: int) -> Row:
        response = airflow.get("/dags", limit=PAGE_SIZE, offset=offset, order_by="dag_id", **inactive_filter)
        rows.extend(response["dags"])
        return response

    try:
        return fetch_all_rows(fetch_page, "dags", itemgetter("dag_id"))
    except AirflowError as error:
        if not rows:
            raise
        raise IncompleteListError(f"The list of DAGs is incomplete. {error}", rows) from error


def _fetch_pages_once(fetch_page: Callable[[int], Row], list_name: str) -> list[Row]:
    """For lists whose total_entries also counts rows that are filtered out or hidden from this user."""
    rows: list[Row] = []
    while (response := fetch_page(len(rows)))[list_name]:
        rows += response[list_name]
        if len(rows) >= response["total_entries"]:
            break
    return rows


def list_import_errors(airflow: AirflowClient) -> list[Row]:
    return _fetch_pages_once(_build_page_fetcher(airflow, "/importErrors"), "import_errors")


def list_providers(airflow: AirflowClient) -> list[Row]:
    """Airflow 2's route has no pages, and rejects unknown query parameters."""
    if airflow.is_v3:
        return _fetch_pages_once(_build_page_fetcher(airflow, "/providers"), "providers")
    return list(airflow.get("/providers")["providers"])


def list_assets(airflow: AirflowClient, dag_ids: Sequence[str] | None) -> list[Row]:
    """Returns all assets, or only those of `dag_ids`. That filter requires Airflow 2.9."""
    list_name = "assets" if airflow.is_v3 else "datasets"
    query: Row = {}
    if dag_ids:
        query["dag_ids"] = list(dag_ids) if airflow.is_v3 else ",".join(dag_ids)
    return _fetch_pages_once(_build_page_fetcher(airflow, f"/{list_name}", **query), list_name)


def list_open_runs(airflow: AirflowClient) -> list[Row]:
    """Returns queued and running runs. On a busy Airflow the list changes constantly, so a few may be missing."""
    fetch_page = _build_page_fetcher(airflow, "/dags/~/dagRuns", order_by="id", state=["queued", "running"])
    try:
        return fetch_all_rows(fetch_page, "dag_runs", get_run_key, max_attempts=1)
    except IncompleteListError as error:
        return error.rows


def list_changed_runs(airflow: AirflowClient, since: datetime) -> list[Row]:
    # Airflow 2.5 cannot filter by updated_at, and later 2.x versions move it back when a run is stopped externally.
    filter_names = ["end_date_gte"] * (not airflow.is_v3) + ["updated_at_gte"] * (airflow.version >= (2, 6))
    page_fetchers = [
        _build_page_fetcher(airflow, "/dags/~/dagRuns", order_by="id", **{name: since.isoformat()})
        for name in filter_names
    ]
    return [
        row
        for fetch_page in page_fetchers
        for row in fetch_all_rows(fetch_page, "dag_runs", get_run_key, may_grow=True)
    ]


def count_runs(airflow: AirflowClient, until: datetime) -> int:
    date_filter = {"run_after_lte" if airflow.is_v3 else "execution_date_lte": until.isoformat()}
    return int(airflow.get("/dags/~/dagRuns", limit=1, **date_filter)["total_entries"])


def list_latest_runs(airflow: AirflowClient, dag_id: str, count: int) -> tuple[list[Row], bool]:
    """Returns the DAG's latest `count` runs, newest first, and whether the DAG has no other runs."""
    total = 0

    def fetch_page(offset: int) -> Row:
        nonlocal total
        body = {
            "dag_ids": [dag_id],
            "order_by": "-run_after" if airflow.is_v3 else "-execution_date",
            "page_offset": offset,
            "page_limit": min(max(count - offset, 1), PAGE_SIZE),
        }
        response = airflow.request("POST", "/dags/~/dagRuns/list", body, retry=True)
        total = response["total_entries"]
        return response | {"total_entries": min(total, count)}

    return fetch_all_rows(fetch_page, "dag_runs", get_run_key)[:count], total <= count


def list_changed_instances(airflow: AirflowClient, since: datetime, max_rows: int) -> list[Row]:
    query = {"updated_at_gte" if airflow.version >= (2, 6) else "end_date_gte": since.isoformat()}
    if airflow.is_v3:
        query["order_by"] = "id"
    fetch_page = _build_page_fetcher(airflow, "/dags/~/dagRuns/~/taskInstances", **query)
    return fetch_all_rows(fetch_page, "task_instances", get_instance_key, may_grow=True, max_rows=max_rows)


def list_task_instances(airflow: AirflowClient, runs: Sequence[Run]) -> list[Row]:
    """Returns the task instances of `runs`, all of one DAG. Several runs get one attempt only: retry with fewer."""
    dag_id, run_ids = runs[0].dag_id, {run.run_id for run in runs}

    def fetch_page_by_run_id(offset: int) -> Row:
        body = {"dag_ids": [dag_id], "dag_run_ids": sorted(run_ids), "page_offset": offset, "page_limit": PAGE_SIZE}
        return airflow.request("POST", "/dags/~/dagRuns/~/taskInstances/list", body, retry=True)

    fetch_page: Callable[[int], Row] = fetch_page_by_run_id
    if airflow.version < (2, 7):
        # Before Airflow 2.7 there is no run id filter, but the logical date is unique within a DAG.
        logical_dates = sorted(run.logical_date for run in runs if isinstance(run.logical_date, datetime))
        date_range = {
            "execution_date_gte": logical_dates[0].isoformat(),
            "execution_date_lte": logical_dates[-1].isoformat(),
        }
        fetch_page = _build_page_fetcher(
            airflow, build_api_path("dags", dag_id, "dagRuns", "~", "taskInstances"), **date_range
        )
    if len(runs) == 1:
        rows = fetch_all_rows(fetch_page, "task_instances", get_instance_key)
    else:
        rows = fetch_all_rows(fetch_page, "task_instances", get_instance_key, max_rows=3 * PAGE_SIZE, max_attempts=1)
    return [row for row in rows if row["dag_run_id"] in run_ids]


def list_tries(airflow: AirflowClient, instance: Row) -> list[Row]:
    """Returns the try history of a task instance. Requires Airflow 2.10."""
    dag_id, run_id, task_id, map_index = get_instance_key(instance)
    map_index_segment = [map_index] if map_index >= 0 else []
    response = airflow.get_or_none(
        build_api_path("dags", dag_id, "dagRuns", run_id, "taskInstances", task_id, *map_index_segment, "tries")
    )
    return response["task_instances"] if response else []
