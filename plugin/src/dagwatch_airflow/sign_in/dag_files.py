"""Finds the DAGs of a file in Airflow's database, which also has the DAGs that a source's filter excludes."""

from __future__ import annotations

from typing import Any

from airflow.models import DagModel
from sqlalchemy import select

from dagwatch_airflow.agent.database import fetch_rows


def list_file_dag_ids(fileloc: Any) -> list[str]:
    """`fileloc` is a path or an SQL expression."""
    return [row.dag_id for row in fetch_rows(select(DagModel.dag_id).where(DagModel.fileloc == fileloc))]


def list_sibling_dag_ids(dag_id: str) -> list[str]:
    """Returns `dag_id` and the other DAGs of its file."""
    dag = DagModel.__table__.alias()
    return [dag_id, *list_file_dag_ids(select(dag.c.fileloc).where(dag.c.dag_id == dag_id).scalar_subquery())]
