from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from dagwatch.domain.facts import Dag, Run, Task, Try, TryDetail
from tests.conftest import create_auth_headers, wait_until_idle


@pytest.fixture
def ingest_facts(server, db, source):
    """Return a function that pushes facts to the server and waits until its worker has processed them.

    The shared fixture of this name drains jobs, which skips those that the server's worker has leased.
    """
    headers = create_auth_headers(db, source=source)

    def ingest_facts(*facts):
        body = msgspec.json.Encoder().encode_lines(facts)
        response = server.post("/api/v1/source/facts?way=plugin", content=body, headers=headers)
        assert response.raise_for_status().json()["rejected"] == []
        wait_until_idle(server)

    return ingest_facts


@pytest.fixture
def ingest_run(ingest_facts):
    """Return a function that ingests one run of a three-task DAG, two in a group. With `error`, the last task fails."""

    def ingest_run(dag_id, run_id, *, error=None, hours_ago=0, run_type="scheduled", tags=()):
        now = datetime.now(UTC)
        started_at = now - timedelta(hours=hours_ago, minutes=5)
        dag_fields = {"observed_at": now, "dag_id": dag_id}
        run_fields = dag_fields | {"run_id": run_id}
        times = {"started_at": started_at, "ended_at": started_at + timedelta(minutes=1)}
        state = "failed" if error else "success"
        facts = [
            Dag(**dag_fields, tags=list(tags), owners=["finance"], is_active=True),
            Task(**dag_fields, task_id="load", operator="PythonOperator"),
            Run(**run_fields, **times, run_type=run_type, run_after=started_at, state=state),
            Try(**run_fields, **times, task_id="load", try_number=1, state=state),
        ]
        for task_id in ("fetch.orders", "fetch.refunds"):
            facts.append(Task(**dag_fields, task_id=task_id, group_id="fetch", downstream_task_ids=["load"]))
            facts.append(Try(**run_fields, **times, task_id=task_id, try_number=1, state="success"))
        if error:
            facts.append(TryDetail(**run_fields, task_id="load", try_number=1, error=error, log=f"connecting\n{error}"))
        ingest_facts(*facts)

    return ingest_run
