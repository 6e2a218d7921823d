"""A fake of Airflow's REST API with fault injection. Real Airflow is tested in tests/airflow."""

import base64
import json
import random
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

FAILED_TASK_LOG = b"""host
[2026-03-01T00:00:00.000+0000] {taskinstance.py:1} ERROR - Task failed with exception
Traceback (most recent call last):
  File "dag.py", line 1, in load
ValueError: bad row, password=hunter2
[2026-03-01T00:00:01.000+0000] {local_task_job_runner.py:1} INFO - Task exited with return code 1
"""


class Request(NamedTuple):
    path: str
    query: dict
    headers: object


class Response(NamedTuple):
    status: int
    # A dict to encode as JSON, bytes, or an iterable of byte chunks.
    body: object = b""
    headers: tuple = ()


class FakeAirflow:
    def __init__(self, tls_context=None):
        self.version, self.path_prefix, self.password, self.clock_skew = "2.11.2", "", "s3cret pass", timedelta()
        self.dags, self.runs, self.instances, self.requests = {}, [], [], []
        # The text of DAG files by fileloc, where it differs from the default.
        self.source_files, self.assets = {}, []
        self.jwt = "jwt-1"
        self.is_shuffled = False
        # Called with each request. A truthy return value replaces the default response.
        self.intercept = lambda request: None
        self._random = random.Random(1)
        handler_methods = dict.fromkeys(("do_GET", "do_POST"), lambda handler: self._handle_request(handler))
        handler = type("Handler", (BaseHTTPRequestHandler,), handler_methods | {"log_message": lambda *_: None})
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        if tls_context:
            self._server.socket = tls_context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls_context)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def get_current_time(self):
        return datetime.now(UTC) + self.clock_skew

    def add_dag(self, dag_id, **fields):
        row = {"dag_id": dag_id, "is_paused": False, "fileloc": "/dags/all.py", "tasks": ["load"]}
        self.dags[dag_id] = row | {"file_token": dag_id, "last_parsed_time": "2026-01-01T00:00:00+00:00"} | fields

    def add_run(self, dag_id, run_id, state="success", age=timedelta(hours=2), instance_count=1, **fields):
        timestamp = self.get_current_time() - age
        row = {"dag_id": dag_id, "dag_run_id": run_id, "state": state, "start_date": timestamp, "updated_at": timestamp}
        row |= {
            "end_date": None if state == "running" else timestamp,
            "execution_date": timestamp,
            "run_type": "manual",
        }
        if self.version.startswith("3"):
            row["run_after"] = timestamp
        self.runs.append(row | fields)
        for index in range(instance_count) if instance_count > 1 else [-1]:
            self.instances.append(row | {"task_id": "load", "map_index": index, "try_number": 1})
        return self.runs[-1]

    def inject_response(self, substring, response, count=10**9):
        """Returns `response` for the next `count` requests whose path or query contains `substring`."""
        remaining = iter(range(count))
        self.intercept = lambda request: (
            response if substring in f"{request.path}?{request.query}" and next(remaining, None) is not None else None
        )

    def _handle_request(self, handler):
        url_parts = urlsplit(handler.path)
        query = {name: values if name == "state" else values[0] for name, values in parse_qs(url_parts.query).items()}
        query |= json.loads(handler.rfile.read(int(handler.headers.get("Content-Length", 0))) or "{}")
        request = Request(url_parts.path, query, handler.headers)
        self.requests.append(request)
        response = self.intercept(request) or self._route_request(request)
        status, body, headers = response if isinstance(response, Response) else Response(200, response)
        if isinstance(body, dict):
            body = json.dumps(body, default=datetime.isoformat).encode()
        with suppress(OSError):
            handler.send_response_only(status)
            for name, value in (("Date", format_datetime(self.get_current_time(), usegmt=True)), *headers):
                handler.send_header(name, value)
            handler.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                handler.wfile.write(chunk)

    def _route_request(self, request):
        is_v3, query = self.version.startswith("3"), request.query
        if is_v3 and request.path == f"{self.path_prefix}/auth/token":
            return {"access_token": self.jwt} if query["password"] == self.password else Response(401, {})
        api_root = f"{self.path_prefix}/api/v{2 if is_v3 else 1}/"
        if not request.path.startswith(api_root):
            return Response(404, b"<html>Not found</html>")
        route = [unquote(segment) for segment in request.path.removeprefix(api_root).split("/")]
        if route == ["version"]:
            return {"version": self.version}
        basic_auth_header = f"Basic {base64.b64encode(f'ana:{self.password}'.encode()).decode()}"
        if request.headers["Authorization"] not in (f"Bearer {self.jwt}", not is_v3 and basic_auth_header):
            return Response(401 if is_v3 else 403, {"title": "Forbidden"})
        match route:
            case ["dags"]:
                include_inactive = "false" in (query.get("only_active"), query.get("exclude_stale"))
                rows = [row for _, row in sorted(self.dags.items()) if include_inactive or row.get("is_active", True)]
                return self._paginate_rows("dags", rows, query)
            case ["dags", dag_id, "details"]:
                return {"timezone": "UTC"} | self.dags[dag_id]
            case ["dags", dag_id, "tasks"]:
                return {"tasks": [{"task_id": task_id} for task_id in self.dags[dag_id]["tasks"]]}
            case ["dagSources", dag_id]:
                return {"content": self.source_files.get(self.dags[dag_id]["fileloc"], "from airflow import DAG\n")}
            case ["dags", "~", "dagRuns"]:
                return self._paginate_rows("dag_runs", self.runs, query)
            case ["dags", "~", "dagRuns", "list"]:
                newest_first = sorted(self.runs, key=lambda run: run["execution_date"], reverse=True)
                return self._paginate_rows("dag_runs", newest_first, query)
            case ["dags", dag_id, "dagRuns", run_id]:
                matching_runs = [run for run in self.runs if (run["dag_id"], run["dag_run_id"]) == (dag_id, run_id)]
                return matching_runs[0] if matching_runs else Response(404, {})
            case ["dags", "~", "dagRuns", "~", "taskInstances", *_]:
                rows = self._random.sample(self.instances, len(self.instances)) if self.is_shuffled else self.instances
                return self._paginate_rows("task_instances", rows, query)
            case ["dags", dag_id, "dagRuns", run_id, "taskInstances", _, *map_index, "tries"]:
                key = (dag_id, run_id, int(map_index[0]) if map_index else -1)
                [row] = [row for row in self.instances if (row["dag_id"], row["dag_run_id"], row["map_index"]) == key]
                earlier_tries = [row | {"try_number": n, "state": "failed"} for n in range(1, row["try_number"])]
                return {"task_instances": [*earlier_tries, row]}
            case [*_, "logs", _]:
                return FAILED_TASK_LOG
            case [*_, "health"]:
                return {"scheduler": {"latest_scheduler_heartbeat": self.get_current_time()}}
            case ["datasets" | "assets" as list_name]:
                return {list_name: self.assets, "total_entries": len(self.assets)}
            case ["importErrors"]:
                return self._paginate_rows("import_errors", [], query)
        return Response(404, {})

    @staticmethod
    def _paginate_rows(list_name, rows, query):
        for parameter, field in (("dag_ids", "dag_id"), ("dag_run_ids", "dag_run_id"), ("state", "state")):
            rows = [row for row in rows if parameter not in query or row[field] in query[parameter]]
        for parameter in query:
            if parameter.endswith(("_gte", "_lte")):
                bound, field, sign = (
                    datetime.fromisoformat(query[parameter]),
                    parameter[:-4],
                    1 - 2 * ("_lte" in parameter),
                )
                rows = [row for row in rows if row.get(field) and sign * (row[field] - bound) >= timedelta()]
        offset = int(query.get("offset") or query.get("page_offset") or 0)
        limit = min(int(query.get("limit") or query.get("page_limit")), 100)
        return {list_name: rows[offset : offset + limit], "total_entries": len(rows)}
