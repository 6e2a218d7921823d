"""Matches the different paths that Airflow reports for a DAG file."""

from collections.abc import Iterable


def find_file(fileloc: str | None, paths: Iterable[str]) -> str | None:
    """Returns the path in `paths` that refers to `fileloc`. Airflow 3 reports import errors relative to the bundle.

    >>> find_file("/opt/dags/etl.py", ["tl.py", "etl.py"])
    'etl.py'
    """
    return next((path for path in paths if f"/{fileloc}".endswith(f"/{path}")), None)
