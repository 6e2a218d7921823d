"""A simulated Airflow with injected faults. It shares no code with the rules that it tests."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from dagwatch.domain.facts import AirflowFact, Dag, DatasetName, Run, Task, Try, TryDetail

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
# Daylight saving time starts on 8 March in New York and on 29 March in Berlin.
END = datetime(2026, 4, 1, tzinfo=UTC)
HISTORY = 12 * DAY
ZONES = ["UTC", "Europe/Berlin", "America/New_York"]
GENERIC_ERROR = "AirflowException: Bash command failed. The command returned a non-zero exit code 1."
COLUMNS = ["price", "country", "email", "status", "currency", "region", "amount", "channel", "plan", "device"]


@dataclass
class SimulatedDag:
    dag_id: str
    zone: str
    minute: int
    hours: list[int]
    is_weekdays_only: bool
    duration_s: float
    uses_database: bool
    upstream: SimulatedDag | None = None

    def list_slots(self, start: datetime) -> list[datetime]:
        zone = ZoneInfo(self.zone)
        days = [start + n * DAY for n in range(-1, (END - start).days + 1)]
        days = [day for day in days if day.weekday() < 5 or not self.is_weekdays_only]
        times = (day.replace(hour=hour, minute=self.minute, tzinfo=zone) for day in days for hour in self.hours)
        return [slot for slot in sorted({time.astimezone(UTC) for time in times}) if start <= slot < END]

    def build_facts(self, observed_at: datetime) -> list[AirflowFact]:
        cron = f"{self.minute} {','.join(map(str, self.hours))} * * {'1-5' if self.is_weekdays_only else '*'}"
        common_fields: dict[str, Any] = {"observed_at": observed_at, "dag_id": self.dag_id}
        inlets: list[str | DatasetName] = [_build_dataset_name(self.upstream.dag_id)] if self.upstream else []
        return [
            Dag(**common_fields, schedule=cron, timezone=self.zone, is_paused=False),
            Task(**common_fields, task_id="extract", downstream_task_ids=["load"], inlets=inlets),
            Task(**common_fields, task_id="load", outlets=[_build_dataset_name(self.dag_id)]),
        ]


@dataclass(eq=False)
class Fault:
    kind: str
    start: datetime
    end: datetime
    dag_id: str | None = None
    # The (dag_id, run_id) of each run that the fault failed, delayed, slowed or skipped.
    affected_runs: set[tuple[str, str]] = field(default_factory=set)


def _build_dataset_name(name: str) -> DatasetName:
    return DatasetName("postgres://warehouse:5432", f"shop.public.{name}")


def format_run_id(slot: datetime) -> str:
    return f"scheduled__{slot.isoformat()}"


class SimulatedAirflow:
    def __init__(self, size: int, days: int, seed: int) -> None:
        self._random = random.Random(seed)
        self.start = END - days * DAY
        self.dags: list[SimulatedDag] = []
        while len(self.dags) < size:
            self.dags.append(self._generate_dag(len(self.dags)))
        self.faults = list(self._generate_faults(days))
        self.facts = [fact for dag in self.dags for fact in dag.build_facts(self.start)]
        self._failures: dict[str, list[tuple[datetime, Fault]]] = defaultdict(list)
        for dag in self.dags:
            for slot in dag.list_slots(self.start - HISTORY):
                self._simulate_slot(dag, slot)
        self._add_backfill(self._random.choice(self.dags), self.start + days * DAY / 2, size)
        self.facts.sort(key=lambda fact: fact.observed_at)

    def find_fault(self, kind: str, timestamp: datetime, dag_id: str | None = None) -> Fault | None:
        matching_faults = (
            fault
            for fault in self.faults
            if fault.kind == kind and fault.start <= timestamp < fault.end and fault.dag_id == dag_id
        )
        return next(matching_faults, None)

    def _generate_dag(self, index: int) -> SimulatedDag:
        rng = self._random
        zone, minute, hours = rng.choice(ZONES), rng.choice([0, 15, 30, 45]), [rng.choice([1, 2, 2, 3, 5, 6, 9, 17])]
        dag = SimulatedDag(
            f"dag_{index:03}", zone, minute, hours, rng.random() < 0.15, rng.uniform(90, 600), rng.random() < 0.6
        )
        upstream_candidates = [other for other in self.dags[-8:] if len(other.hours) == 1 and other.hours[0] < 21]
        if index % 100 == 0:
            dag.zone, dag.hours, dag.is_weekdays_only = "UTC", list(range(24)), False
        elif index % 25 == 0:
            dag.hours = [0, 6, 12, 18]
        elif upstream_candidates and rng.random() < 0.45:
            upstream = dag.upstream = rng.choice(upstream_candidates)
            dag.zone, dag.minute, dag.hours = upstream.zone, upstream.minute, [upstream.hours[0] + 1]
        return dag

    def _generate_faults(self, days: int) -> Iterator[Fault]:
        rng, size = self._random, len(self.dags)
        global_fault_kinds = ["dead database", "scheduler down", "source unreachable"] * (2 if days > 10 else 1)
        for kind, day in zip(global_fault_kinds, rng.sample(range(days - 1), len(global_fault_kinds)), strict=True):
            start = self.start + day * DAY + rng.randrange(20, 60) * MINUTE
            yield Fault(kind, start, start + rng.randrange(120, 240) * MINUTE)
            if kind == "dead database":
                unaffected_dags = [dag for dag in self.dags if not dag.uses_database and not dag.upstream]
                slot, dag_id = min((dag.list_slots(start + HOUR)[0], dag.dag_id) for dag in unaffected_dags)
                yield Fault("failure", slot, slot + MINUTE, dag_id)
        start = self.start + rng.randrange(days - 1) * DAY + 6 * HOUR
        yield Fault("flapping", start, start + 16 * HOUR, self.dags[0].dag_id)
        dag_fault_kinds = ["failure"] * (size // 10) + ["missed run", "slowdown"] * (size // 30)
        for kind, dag in zip(dag_fault_kinds, rng.sample(self.dags[1:], len(dag_fault_kinds)), strict=True):
            slot = rng.choice(dag.list_slots(self.start + HOUR)[:-1])
            duration = rng.choice([MINUTE, MINUTE, 5 * HOUR, 50 * HOUR]) if kind == "failure" else MINUTE
            yield Fault(kind, slot, slot + duration, dag.dag_id)

    def _simulate_slot(self, dag: SimulatedDag, slot: datetime) -> None:
        rng, run_key = self._random, (dag.dag_id, format_run_id(slot))
        if missed_run_fault := self.find_fault("missed run", slot, dag.dag_id):
            missed_run_fault.affected_runs.add(run_key)
            return
        start = slot + timedelta(seconds=rng.uniform(1, 20))
        if outage := self.find_fault("scheduler down", start):
            outage.affected_runs.add(run_key)
            start = outage.end + timedelta(seconds=rng.uniform(5, 240))
        duration_s = dag.duration_s * rng.lognormvariate(0, 0.1)
        fault, error = self._find_failure(dag, slot, start)
        if fault:
            fault.affected_runs.add(run_key)
            self._failures[dag.dag_id].append((slot, fault))
            # A DAG must fail after its upstream DAG, even if the scheduler starts both at the same time.
            duration_s = 30 + 10 * self._get_depth(dag)
        elif slowdown := self.find_fault("slowdown", slot, dag.dag_id):
            slowdown.affected_runs.add(run_key)
            duration_s *= rng.uniform(3, 6)
        self._add_run(*run_key, "scheduled", slot, start, duration_s, error)

    def _get_depth(self, dag: SimulatedDag) -> int:
        return 1 + self._get_depth(dag.upstream) if dag.upstream else 0

    def _find_failure(self, dag: SimulatedDag, slot: datetime, start: datetime) -> tuple[Fault | None, str | None]:
        rng = self._random
        if dag.uses_database and (fault := self.find_fault("dead database", start)):
            ip_address = f"10.0.{rng.randrange(9)}.{rng.randrange(255)}"
            return fault, f'OperationalError: connection to server at "warehouse" ({ip_address}) failed at {start:%X}'
        for failed_slot, cause in self._failures[dag.upstream.dag_id] if dag.upstream else []:
            if failed_slot < slot <= failed_slot + 2 * HOUR:
                return cause, rng.choice([GENERIC_ERROR, f"ValueError: no rows for {slot:%F}"])
        if fault := self.find_fault("failure", slot, dag.dag_id):
            column = COLUMNS[self.faults.index(fault) % len(COLUMNS)]
            return fault, GENERIC_ERROR if self.faults.index(fault) % 3 == 0 else f"KeyError: '{column}'"
        if slot.hour % 2 and (fault := self.find_fault("flapping", slot, dag.dag_id)):
            return fault, "HTTPError: 503 from the partner's API"
        return None, None

    def _add_backfill(self, dag: SimulatedDag, start: datetime, count: int) -> None:
        for index in range(count):
            error = "KeyError: 'legacy'" if self._random.random() < 0.2 else None
            self._add_run(
                dag.dag_id,
                f"backfill_{index}",
                "backfill",
                start - (60 + index) * DAY,
                start + index * MINUTE,
                20,
                error,
            )

    def _add_run(
        self,
        dag_id: str,
        run_id: str,
        run_type: str,
        slot: datetime,
        start: datetime,
        duration_s: float,
        error: str | None,
    ) -> None:
        key: dict[str, Any] = {"dag_id": dag_id, "run_id": run_id}
        run: dict[str, Any] = key | {"run_type": run_type, "run_after": slot, "started_at": start}
        middle, end = start + timedelta(seconds=duration_s * 0.6), start + timedelta(seconds=duration_s)
        tries = [("extract", 1, "success", start, middle), ("load", 1, "success", middle, end)]
        if error:
            tries = [("extract", 1, "failed", start, end), ("load", 0, "upstream_failed", end, end)]
            self.facts.append(TryDetail(**key, observed_at=end, task_id="extract", try_number=1, error=error))
        elif self._random.random() < 0.02:
            tries = [("extract", 1, "up_for_retry", start, start), ("extract", 2, "success", start, middle), tries[1]]
        self.facts.append(Run(**run, observed_at=start, state="running"))
        for task_id, try_number, state, started_at, ended_at in tries:
            times: dict[str, Any] = {"observed_at": ended_at, "started_at": started_at, "ended_at": ended_at}
            self.facts.append(Try(**key, **times, task_id=task_id, try_number=try_number, state=state))
        self.facts.append(Run(**run, observed_at=end, state="failed" if error else "success", ended_at=end))
