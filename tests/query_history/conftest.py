from datetime import UTC, datetime

import pytest

from dagwatch.domain.facts import Dag, Task

START_TIME = datetime(2026, 3, 1, 6, tzinfo=UTC)


@pytest.fixture
def add_tasks(ingest_facts):
    """Returns a function that adds tasks, given as "dag_id/task_id", to the catalog."""

    def add_tasks(*names):
        for dag_id, task_id in (name.split("/") for name in names):
            ingest_facts(
                Dag(observed_at=START_TIME, dag_id=dag_id), Task(observed_at=START_TIME, dag_id=dag_id, task_id=task_id)
            )

    return add_tasks


def get_table_edges(api, dag_id, task_id, source="prod"):
    """Returns a task's edges to tables, as {"reads NAME" or "writes NAME": origins}."""
    params = {"source": source, "dag_id": dag_id, "task_id": task_id, "depth": 1}
    graph = api.get("/api/v1/lineage/graph", params=params).json()
    names = {node["id"]: node["name"] for node in graph.get("nodes", []) if node["kind"] == "dataset"}
    return {
        f"reads {names[edge['from']]}" if edge["from"] in names else f"writes {names[edge['to']]}": edge["origins"]
        for edge in graph.get("edges", [])
        if edge["from"] in names or edge["to"] in names
    }


def read_database_bytes(db):
    return b"".join(path.read_bytes() for path in db.settings.home.glob("dagwatch.db*"))
