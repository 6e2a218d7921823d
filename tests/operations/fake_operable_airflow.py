"""A fake Airflow 2 that can also pause DAGs, and clear and mark runs."""

import json
from urllib.parse import unquote

from tests.ingestion.pull.fake_airflow import FakeAirflow, Response


class OperableAirflow(FakeAirflow):
    def __init__(self):
        super().__init__()
        handler = self._server.RequestHandlerClass
        handler.do_PATCH = handler.do_POST
        # `events` is newest first. `changed_runs` has a (dag_id, run_id) for each request that changed a run.
        self.events, self.is_log_readable, self.changed_runs = [], True, []

    def set_paused(self, dag_id, is_paused):
        self.dags[dag_id]["is_paused"] = is_paused
        event = {"dag_id": dag_id, "event": "api.patch_dag", "owner": "ana", "when": self.get_current_time()}
        self.events.insert(0, event | {"extra": json.dumps({"is_paused": is_paused})})

    def _route_request(self, request):
        query = request.query
        match [unquote(segment) for segment in request.path.split("/")[3:]]:
            case ["eventLogs"]:
                rows = [event for event in self.events if query.get("dag_id") in (None, event["dag_id"])]
                return {"event_logs": rows} if self.is_log_readable else Response(403, {})
            case ["dags", dag_id] if dag_id in self.dags:
                if "is_paused" in query:
                    self.set_paused(dag_id, query["is_paused"])
                return self.dags[dag_id]
            case ["dags", dag_id, "dagRuns"] if dag_id != "~":
                return self._paginate_rows("dag_runs", [run for run in self.runs if run["dag_id"] == dag_id], query)
            case ["dags", dag_id, "tasks"]:
                return {"tasks": [{"task_id": "load", "trigger_rule": "all_success", "downstream_task_ids": []}]}
            case ["dags", dag_id, "dagRuns", run_id] if "state" in query:
                self._change_run(dag_id, run_id, query["state"], query["state"])
                return {"state": query["state"]}
            case ["dags", dag_id, "clearTaskInstances"]:
                if not query["dry_run"]:
                    self._change_run(dag_id, query["dag_run_id"], "queued", None)
                return {"task_instances": _filter_rows(self.instances, dag_id, query["dag_run_id"])}
        return super()._route_request(request)

    def _change_run(self, dag_id, run_id, run_state, task_state):
        self.changed_runs.append((dag_id, run_id))
        for rows, state in ((self.runs, run_state), (self.instances, task_state)):
            for row in _filter_rows(rows, dag_id, run_id):
                row["state"] = state


def _filter_rows(rows, dag_id, run_id):
    return [row for row in rows if (row["dag_id"], row["dag_run_id"]) == (dag_id, run_id)]
