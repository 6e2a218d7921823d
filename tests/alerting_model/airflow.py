"""A simulated Airflow. It runs DAGs, and reports them as the facts of the current ingestion method."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from dagwatch.domain import facts as f
from tests.alerting_model.oracle_records import Result

TAGS_BY_DAG = {"orders": "finance", "billing": "finance", "search": "web"}
TASK_IDS = ("extract", "load")
# The first two can be shared by DAGs. The others are no evidence of a common cause.
CAUSES = {
    "refused": 'psql: error: connection to server at "warehouse" (10.0.0.4), port 5432 failed: Connection refused',
    "missing_table": 'ERROR: relation "refunds" does not exist',
    "key_error": "KeyError: 'id'",
    "value_error": "ValueError: invalid literal",
}
WRAPPER = "AirflowException: Bash command failed. The command returned a non-zero exit code 2."
# A wrapper's cause is only in its log, which is sent separately.
OUTCOMES = ("success", *CAUSES, "wrapped_refused", "wrapped_missing_table", "killed", "skipped")
_TABLE = f.DatasetName("postgres://warehouse:5432", "shop.public.orders")


@dataclass
class Run:
    dag_id: str
    run_id: str
    number: int
    run_type: str
    method: str
    run_after: datetime
    # "tasks": it fails if a task does. "success": its failed tasks are optional. "failed": it times out.
    ending: str
    try_numbers: dict[str, int] = field(default_factory=lambda: dict.fromkeys(TASK_IDS, 0))
    states: dict[str, str] = field(default_factory=dict)
    # The rows of Airflow's database, by (task_id, try_number), or by None for the run itself.
    rows: dict = field(default_factory=dict)
    # A reconciliation reads no run again that is old enough for Dagwatch to have pruned it.
    is_reread: bool = True

    def list_tasks(self, *states):
        return tuple(task_id for task_id in TASK_IDS if self.states.get(task_id) in states)


class SimulatedAirflow:
    """Each DAG has one run in progress at most. `on_result` is called when a try or a run ends."""

    def __init__(self, now, on_result):
        self.now, self._on_result = now, on_result
        self.method, self.run_type = "plugin", "scheduled"
        self.runs_by_dag = {dag_id: [] for dag_id in TAGS_BY_DAG}
        # (result, cause, log fact) for each log that has not been sent.
        self.unsent_logs = []
        self._run_count = 0

    def describe_dags(self):
        """`billing` reads the table that `orders` writes."""
        facts = []
        for dag_id, tag in TAGS_BY_DAG.items():
            facts.append(f.Dag(observed_at=self.now, dag_id=dag_id, tags=[tag], is_active=True, is_paused=False))
            for task_id in TASK_IDS:
                datasets = {
                    "outlets": [_TABLE] * ((dag_id, task_id) == ("orders", "load")),
                    "inlets": [_TABLE] * ((dag_id, task_id) == ("billing", "extract")),
                }
                retries = int(task_id == "load")
                facts.append(f.Task(observed_at=self.now, dag_id=dag_id, task_id=task_id, retries=retries, **datasets))
        return facts

    def start_run(self, dag_id, outcomes, ending, first_load_outcome):
        """Return an iterator that executes a new run, and yields the facts of each change of state."""
        self._run_count += 1
        run = Run(dag_id, f"run{self._run_count}", self._run_count, self.run_type, self.method, self.now, ending)
        self.runs_by_dag[dag_id].append(run)
        extract_outcome, load_outcome = outcomes
        tries = [("extract", extract_outcome, False)]
        if load_outcome not in ("success", "skipped"):
            # `load` has one retry, so it fails only if both tries do.
            tries.append(("load", load_outcome, True))
        elif first_load_outcome and load_outcome == "success":
            tries.append(("load", first_load_outcome, True))
        return self._execute_run(run, [*tries, ("load", load_outcome, False)])

    def list_failed_runs(self, dag_id):
        """Return the runs that can be rerun, newest first."""
        # The date of a manual run does not say whether it is older than another, so only the latest is rerun.
        runs = self.runs_by_dag[dag_id][0 if self.run_type == "scheduled" else -1 :]
        return [
            run
            for run in reversed(runs)
            if (run.rows[None].state == "failed" or run.list_tasks("failed"))
            # An event never overrides the final state that Airflow's database reported for a run.
            and (self.method != "openlineage" or run.method == "openlineage")
        ]

    def start_rerun(self, run, outcome, is_timeout_fixed):
        if is_timeout_fixed and run.ending == "failed":
            run.ending = "tasks"
        return self._execute_run(run, [(task_id, outcome, False) for task_id in run.list_tasks("failed")])

    def read_logs(self):
        logs, self.unsent_logs = self.unsent_logs, []
        for result, cause, _ in logs:
            result.cause = cause
        return [replace(fact, observed_at=self.now) for _, _, fact in logs]

    def read_database(self, dag_id):
        """Return what a reconciliation reads: all rows of the DAG's runs, and a snapshot of their ids."""
        runs = self.runs_by_dag[dag_id]
        for run in runs:
            run.method = self.method
        facts = [replace(row, observed_at=self.now) for run in runs if run.is_reread for row in run.rows.values()]
        return [*facts, f.Snapshot(observed_at=self.now, of="runs", dag_id=dag_id, ids=[run.run_id for run in runs])]

    def clean_database(self, dag_id, kept_count):
        """Like `airflow db clean`, delete the DAG's runs except the latest `kept_count`."""
        runs = self.runs_by_dag[dag_id]
        del runs[: max(len(runs) - kept_count, 0)]
        run_ids = {run.run_id for run in runs}
        self.unsent_logs = [log for log in self.unsent_logs if log[0].dag_id != dag_id or log[0].run_id in run_ids]

    def _execute_run(self, run, tries):
        self.now += timedelta(seconds=1)
        fields = {"dag_id": run.dag_id, "run_id": run.run_id, "run_type": run.run_type, "run_after": run.run_after}
        fields["started_at"] = self.now
        yield self._report_row(run, None, f.Run(observed_at=self.now, state="running", ended_at=None, **fields))
        for task_id, outcome, will_retry in tries:
            yield self._execute_try(run, task_id, outcome, will_retry)
        self.now += timedelta(seconds=1)
        failed_task_ids = run.list_tasks("failed")
        state = run.ending if run.ending != "tasks" else "failed" if failed_task_ids else "success"
        is_failed = state == "failed"
        result = Result(run.dag_id, None, run.run_id, None, run.number, is_failed)
        result.failed_task_ids = failed_task_ids if is_failed else ()
        self._on_result(result)
        yield self._report_row(run, None, f.Run(observed_at=self.now, state=state, ended_at=self.now, **fields))

    def _execute_try(self, run, task_id, outcome, will_retry):
        started_at = self.now + timedelta(seconds=0.5)
        self.now += timedelta(seconds=1)
        try_number = run.try_numbers[task_id] = run.try_numbers[task_id] + 1
        is_failed = outcome not in ("success", "skipped")
        state = run.states[task_id] = "up_for_retry" if will_retry else "failed" if is_failed else outcome
        key = {"dag_id": run.dag_id, "run_id": run.run_id, "task_id": task_id, "try_number": try_number}
        result = Result(
            **key, run_number=run.number, is_failed=is_failed, cause=CAUSES.get(outcome), will_retry=will_retry
        )
        if outcome != "skipped":
            self._on_result(result)
        row = f.Try(observed_at=self.now, **key, state=state, started_at=started_at, ended_at=self.now)
        facts = self._report_row(run, (task_id, try_number), row)
        error = result.cause
        if outcome.startswith("wrapped_"):
            error, cause = WRAPPER, CAUSES[outcome.removeprefix("wrapped_")]
            self.unsent_logs.append((result, cause, f.TryDetail(observed_at=self.now, **key, log=_build_log(cause))))
        return [*facts, f.TryDetail(observed_at=self.now, is_hint=True, **key, error=error)] if error else facts

    def _report_row(self, run, key, row):
        run.rows[key] = row
        # A hook or an event does not know whether a failed try will be retried.
        hint = replace(row, is_hint=True, state="failed" if row.state == "up_for_retry" else row.state)
        return {"pull": [row], "plugin": [hint, row], "openlineage": [hint]}[self.method]


def _build_log(output):
    prefix = "[2026-02-06T11:00:00.000+0000] {subprocess.py:93}"
    return (
        f"{prefix} INFO - Output:\n{prefix} INFO - {output}\n{prefix} INFO - Command exited with return code 2\n"
        f"{prefix} ERROR - Task failed with exception\nTraceback (most recent call last):\n"
        f'  File "/airflow/operators/bash.py", line 212, in execute\nairflow.exceptions.{WRAPPER}\n'
    )
