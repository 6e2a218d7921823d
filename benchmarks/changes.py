"""The write routes and commands that do not call Airflow, ordered so that the sequence can be repeated."""

import json
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from benchmarks import history
from benchmarks.servers import Server

COMMANDS = [
    "source add timed",
    "token create timed --source timed",
    "token revoke timed",
    "source remove timed --yes",
    "group set timed",
    "group remove timed",
    "lineage alias add postgres://replica:5432 " + history.WAREHOUSE,
    "lineage alias remove postgres://replica:5432",
    "rotate-key",
]


def measure_write_routes(
    server: Server, admin_token: str, push_token: str, incident_id: int, repeat_count: int
) -> dict[str, list[float]]:
    """Returns the latencies of each route in milliseconds, in ascending order."""
    durations_by_route: defaultdict[str, list[float]] = defaultdict(list)

    def call_route(
        route: str, body: object = None, token: str = admin_token, id: int = incident_id, **query: str
    ) -> Any:
        method, path = route.split()
        url = f"/api/v1/{path.format(id=id)}?{urlencode(query)}"
        start = time.perf_counter()
        response_body = server.send_request(
            url, token, json.dumps(body).encode(), method, **{"Content-Type": "application/json"}
        )
        label = f"{route} {query['source']} {query['dag_id']}" if "dag_id" in query else route
        durations_by_route[label].append(time.perf_counter() - start)
        return json.loads(response_body or "null")

    ends_at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    table = history.build_dataset_name(1800, 3)
    for number in range(repeat_count):
        name_fields = {"name": "timed"}
        call_route("POST incidents/{id}/acknowledge")
        call_route("POST incidents/{id}/notes", {"text": "Looking into it"})
        silence = call_route("POST silences", {"ends_at": ends_at, "match": {"dags": ["dag_7"]}})
        call_route("DELETE silences/{id}", id=silence["id"])
        settings = {"metrics": {"execution_time": {"sensitivity": ("low", "medium")[number % 2]}}}
        call_route("POST metric-settings/preview", settings, source="prod", dag_id="dag_1000")
        call_route("PUT metric-settings", settings, source="prod", dag_id="dag_1000")
        call_route("POST deadlines", name_fields | {"at": "08:00", "source": "prod", "dag_id": "dag_1800"})
        call_route("DELETE deadlines", **name_fields)
        call_route(
            "POST lineage/aliases",
            name_fields | {"namespace": "a", "to_namespace": table.namespace, "to_name": table.name},
        )
        call_route("DELETE lineage/aliases", namespace="a", **name_fields)
        call_route(
            "POST channels",
            name_fields | {"type": "webhook", "url": f"http://127.0.0.1:{server.port}/", "secret": "timed"},
        )
        call_route("POST routes", name_fields | {"match": {"dags": ["none"]}, "channels": ["timed"]})
        call_route("DELETE routes", **name_fields)
        call_route("DELETE channels", **name_fields)
        user = {"username": f"user_{time.time_ns()}"}
        call_route("POST people", user)
        call_route("PATCH people", user | {"is_disabled": True})
        call_route("PUT groups", name_fields)
        call_route("DELETE groups", **name_fields)
        call_route("POST tokens", name_fields | {"permission": "can_view_pipelines"})
        call_route("DELETE tokens", **name_fields)
        call_route("POST sources", name_fields)
        call_route("DELETE sources", **name_fields)
        check = {"dataset": {"namespace": table.namespace, "name": table.name}, "passed": True}
        call_route("POST source/checks", name_fields | check, push_token)
    return {route: sorted(1000 * seconds for seconds in durations) for route, durations in durations_by_route.items()}
