"""Simulated chains of daily DAGs that each write a table, with random delays and failures."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import quantiles
from typing import Any

from dagwatch.domain import facts as f
from dagwatch.domain.forecast.run_timings import RunTimes, TaskDefinition, TaskTimes

DAY = 86400
FIRST_DAY = datetime(2026, 1, 5, tzinfo=UTC).timestamp()
RETRIES = 2
RETRY_DELAY_S = 300
POKE_INTERVAL_S = 60
# Each fault is (probability, (min, max)). The range is a duration factor for SLOW_*, and otherwise a delay in seconds.
SLOW_TASK = 0.012, (2, 5)
SLOW_RUN = 0.02, (1.5, 2.5)
FULL_POOL = 0.008, (600, 3600)
LATE_START = 0.02, (600, 3600)
BROKEN_TASK = 0.002, (3600, 10800)


@dataclass
class Task:
    upstream: list[str]
    baseline_s: float
    noise: float
    failure_probability: float
    sensed_dag_id: int | None = None


@dataclass
class Try:
    queued: float
    start: float
    end: float
    state: str


@dataclass
class Run:
    due: float
    start: float
    tries: dict[str, list[Try]]

    @property
    def end(self) -> float:
        return self.tries["publish"][-1].end


@dataclass
class Dag:
    id: int
    # The dependency on `parents`: "trigger", "assets", "sensors" or "tables". It is "schedule" if there are none.
    kind: str
    parents: list[Dag]
    tasks: dict[str, Task]
    slot_s: int | None = None
    drift: float = 0
    runs: list[Run] = field(default_factory=list)

    @property
    def cron(self) -> str | None:
        return None if self.slot_s is None else f"{self.slot_s // 60 % 60} {self.slot_s // 3600} * * *"

    @property
    def task_definitions(self) -> dict[str, TaskDefinition]:
        return {
            name: TaskDefinition(task.upstream, task.sensed_dag_id is not None, None, RETRIES, RETRY_DELAY_S)
            for name, task in self.tasks.items()
        }

    def compute_end_percentile(self, percentile: int) -> float:
        """Returns the given percentile of the end times of the first 30 runs, in seconds after midnight."""
        end_offsets = [run.end - FIRST_DAY - day * DAY for day, run in enumerate(self.runs[:30])]
        return quantiles(end_offsets, n=100)[percentile - 1]


def generate_chain(rng: random.Random, first_id: int, size: int, days: int) -> list[Dag]:
    """Returns the DAGs in topological order. The last DAG depends on all the others."""
    monday_factor = rng.uniform(1, 1.3)
    volumes = [rng.lognormvariate(0, 0.1) * (monday_factor if day % 7 == 0 else 1) for day in range(days)]
    chain: list[Dag] = []
    leaf_dags: list[Dag] = []
    for index in range(size):
        remaining_count = size - index
        is_root = not leaf_dags or (remaining_count > 2 and rng.random() < 0.5)
        parents = [] if is_root else leaf_dags if remaining_count == 1 else leaf_dags[: rng.randint(1, 3)]
        leaf_dags = leaf_dags[len(parents) :]
        kinds = ["assets", "assets", "sensors", "sensors", "tables", *["trigger"] * 3 * (len(parents) == 1)]
        dag = Dag(first_id + index, rng.choice(kinds) if parents else "schedule", parents, _generate_tasks(rng))
        dag.drift = rng.gauss(0, 0.002)
        if dag.kind == "schedule":
            dag.slot_s = rng.randrange(0, 7200, 900)
        elif dag.kind in ("sensors", "tables"):
            # A DAG without a sensor is scheduled with a safety margin after its parents.
            earliest_start_s = max(
                parent.compute_end_percentile(50) - 1800
                if dag.kind == "sensors"
                else parent.compute_end_percentile(90) + 900
                for parent in parents
            )
            dag.slot_s = min(int(max(earliest_start_s, 0)) // 900 * 900 + 900, DAY - 900)
        if dag.kind == "sensors":
            sensors = {f"wait_{parent.id}": Task([], 0, 0, 0, parent.id) for parent in parents}
            dag.tasks["step_0"].upstream += sensors
            dag.tasks = sensors | dag.tasks
        dag.runs = [_simulate_run(rng, dag, day, volume) for day, volume in enumerate(volumes)]
        chain.append(dag)
        leaf_dags.append(dag)
    return chain


def _generate_tasks(rng: random.Random) -> dict[str, Task]:
    tasks: dict[str, Task] = {}
    names = [f"step_{number}" for number in range(rng.randint(2, 5))]
    for name in [*names, "publish"]:
        upstream_names = {upstream_name for task in tasks.values() for upstream_name in task.upstream}
        upstream = (
            [task_name for task_name in tasks if task_name not in upstream_names]
            if name == "publish"
            else rng.sample(list(tasks), bool(tasks))
        )
        baseline_s = min(rng.lognormvariate(6, 0.8), 2400)
        tasks[name] = Task(upstream, baseline_s, rng.uniform(0.03, 0.25), 0.15 if rng.random() < 0.1 else 0.01)
    return tasks


def _sample_fault(rng: random.Random, fault: tuple[float, tuple[float, float]], default: float) -> float:
    return rng.uniform(*fault[1]) if rng.random() < fault[0] else default


def _simulate_run(rng: random.Random, dag: Dag, day: int, volume: float) -> Run:
    parent_ends = {parent.id: parent.runs[day].end for parent in dag.parents}
    due = max(parent_ends.values()) + rng.uniform(1, 5) if dag.slot_s is None else FIRST_DAY + day * DAY + dag.slot_s
    run = Run(due, due + rng.uniform(1, 10) + _sample_fault(rng, LATE_START, 0), {})
    duration_factor = volume * (1 + dag.drift) ** day * _sample_fault(rng, SLOW_RUN, 1)
    for name, task in dag.tasks.items():
        ready_at = max([run.start, *(run.tries[upstream_name][-1].end for upstream_name in task.upstream)])
        duration_s = task.baseline_s * duration_factor * _sample_fault(rng, SLOW_TASK, 1)
        repair_s = 0 if task.sensed_dag_id is not None else _sample_fault(rng, BROKEN_TASK, 0)
        tries = run.tries[name] = []
        while not tries or tries[-1].state != "success":
            start = ready_at + rng.lognormvariate(2.5, 0.7) + _sample_fault(rng, FULL_POOL, 0)
            is_failed = (
                len(tries) <= RETRIES if repair_s else len(tries) < RETRIES and rng.random() < task.failure_probability
            )
            end = start + duration_s * rng.lognormvariate(0, task.noise) * (rng.random() if is_failed else 1)
            if task.sensed_dag_id is not None:
                poke_count = max(0, (parent_ends[task.sensed_dag_id] - start) // POKE_INTERVAL_S + 1)
                end = start + 1 + poke_count * POKE_INTERVAL_S
            is_final = is_failed and len(tries) == RETRIES
            tries.append(
                Try(ready_at + 1, start, end, "failed" if is_final else "up_for_retry" if is_failed else "success")
            )
            ready_at = end + (repair_s if is_final else RETRY_DELAY_S)
    return run


def get_run_timings(dag: Dag, day: int, now: float) -> RunTimes:
    """Returns the run's state and timings as Airflow would report them at `now`."""
    run, tasks = dag.runs[day], {}
    for name, tries in run.tries.items():
        if started_tries := [task_try for task_try in tries if task_try.start <= now]:
            last_try = started_tries[-1]
            state, end = (last_try.state, last_try.end) if last_try.end <= now else ("running", None)
            if len(started_tries) < len(tries) and tries[len(started_tries)].queued <= now:
                state = "queued"
            tasks[name] = TaskTimes(state, len(started_tries), started_tries[0].start, last_try.start, end)
    state = "success" if run.end <= now else "running" if run.start <= now else "queued"
    start, end = run.start if run.start <= now else None, run.end if run.end <= now else None
    return RunTimes(day, str(day), run.due, state, start, end, dag.slot_s is not None, tasks)


def get_output_table(dag: Dag) -> f.DatasetName:
    return f.DatasetName("postgres://warehouse:5432", f"shop.core.t{dag.id}")


def generate_facts(chain: list[Dag], first_day: int, now: float) -> Iterator[f.AirflowFact]:
    """Yields the data of `get_run_timings` as the facts that the plugin would push."""

    def to_datetime(timestamp: float | None) -> datetime | None:
        return datetime.fromtimestamp(timestamp, UTC) if timestamp and timestamp <= now else None

    for dag in chain:
        common_fields: dict[str, Any] = {"observed_at": to_datetime(now), "dag_id": f"dag_{dag.id}"}
        assets = [f"postgres://warehouse:5432/shop/core/t{parent.id}" for parent in dag.parents if dag.kind == "assets"]
        yield f.Dag(
            **common_fields, schedule=dag.cron, timezone="UTC", is_paused=False, is_active=True, trigger_assets=assets
        )
        for name, task in dag.tasks.items():
            dependencies = []
            if task.sensed_dag_id is not None:
                dependencies.append(f.CrossDagDependency("sensor", f"dag_{task.sensed_dag_id}", "publish"))
            if name == "publish":
                dependencies += [
                    f.CrossDagDependency("trigger", f"dag_{downstream_dag.id}")
                    for downstream_dag in chain
                    if downstream_dag.kind == "trigger" and downstream_dag.parents[0] is dag
                ]
            yield f.Task(
                **common_fields,
                task_id=name,
                downstream_task_ids=[task_id for task_id, other in dag.tasks.items() if name in other.upstream],
                retries=RETRIES,
                retry_delay_s=RETRY_DELAY_S,
                links=dependencies,
                inlets=[
                    get_output_table(parent) for parent in dag.parents if dag.kind == "tables" and name == "step_0"
                ],
                outlets=[get_output_table(dag)] if name == "publish" else [],
            )
        for day, run in enumerate(dag.runs):
            if day < first_day or run.due > now:
                continue
            yield f.Run(
                **common_fields,
                run_id=str(day),
                run_type="scheduled" if dag.cron else "asset_triggered",
                state=get_run_timings(dag, day, now).state,
                run_after=to_datetime(run.due),
                started_at=to_datetime(run.start),
                ended_at=to_datetime(run.end),
            )
            for name, tries in run.tries.items():
                for try_number, task_try in enumerate(tries, 1):
                    if task_try.queued <= now:
                        state = (
                            task_try.state if task_try.end <= now else "running" if task_try.start <= now else "queued"
                        )
                        timestamps: dict[str, Any] = {
                            "started_at": to_datetime(task_try.start),
                            "ended_at": to_datetime(task_try.end),
                        }
                        yield f.Try(
                            **common_fields,
                            run_id=str(day),
                            task_id=name,
                            try_number=try_number,
                            state=state,
                            **timestamps,
                        )
