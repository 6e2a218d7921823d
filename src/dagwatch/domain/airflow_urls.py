"""URLs of pages in Airflow's web UI."""

from urllib.parse import quote, urlencode


def build_airflow_url(
    web_url: str | None,
    version: str | None,
    dag_id: str | None = None,
    run_id: str | None = None,
    task_id: str | None = None,
    map_index: int | None = -1,
    try_number: int = 0,
) -> str | None:
    """Returns the URL of a DAG, a run, or a task instance's log. Returns None if `web_url` is None.

    `map_index=None` selects the list of a mapped task's instances.
    """
    if web_url is None or dag_id is None:
        return web_url
    url = f"{web_url}/dags/{quote(dag_id, safe='')}"
    if version and version.startswith("2."):
        query = {
            "dag_run_id": run_id,
            "task_id": task_id,
            "tab": task_id and ("mapped_tasks" if map_index is None else "logs"),
        }
        parameters = {name: value for name, value in query.items() if value}
        if map_index is not None and map_index >= 0:
            parameters["map_index"] = str(map_index)
        return f"{url}/grid?{urlencode(parameters)}".rstrip("?")
    if run_id:
        url += f"/runs/{quote(run_id, safe='')}"
    if task_id:
        url += f"/tasks/{quote(task_id, safe='')}"
    if map_index is None:
        url += "/mapped"
    elif map_index >= 0:
        url += f"/mapped/{map_index}"
    return f"{url}?try_number={try_number}" if try_number else url
