"""Deadline forecasts on simulated DAG chains, compared with the baseline "scheduled start plus median duration".

The accuracy benchmark calls the server's pure functions every five simulated minutes. The speed benchmark uses a
real database.
"""

import argparse
import random
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import inf
from pathlib import Path
from statistics import fmean, median

from benchmarks.chains import DAY, FIRST_DAY, Dag, generate_chain, generate_facts, get_output_table, get_run_timings
from dagwatch import worker
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import open_database
from dagwatch.db.job_kinds import JobKind
from dagwatch.deadlines.evaluation import update_deadlines
from dagwatch.deadlines.schemas import list_deadlines
from dagwatch.deadlines.store import save_deadline
from dagwatch.domain.deadline_windows import compute_window_start
from dagwatch.domain.deadlines import Dataset, DeadlineConfig, evaluate_risk
from dagwatch.domain.facts import Dag as DagFact
from dagwatch.domain.forecast.profiles import (
    MAX_PROFILE_RUNS,
    DagDependencies,
    ForecastStep,
    StepSuccess,
    build_dag_profile,
)
from dagwatch.domain.forecast.run_timings import RunTimes, TaskTimes
from dagwatch.domain.forecast.simulation import DagState, Forecast
from dagwatch.domain.schedules import parse_schedule
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.settings import Settings

WARM_UP_DAYS = 30
FORECAST_INTERVAL_S = 300
MIN_WARNING_LEAD_S = 900


def to_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


class SimulatedDataSource:
    """The forecast input for one chain on one day, limited to events up to `now`."""

    def __init__(self, chain: list[Dag], day: int) -> None:
        self._dags, self._day, self.now = {dag.id: dag for dag in chain}, day, FIRST_DAY + day * DAY
        self._past_runs = {
            dag.id: [
                get_run_timings(dag, day_index, self.now)
                for day_index in range(max(0, day - MAX_PROFILE_RUNS), day)
                if dag.runs[day_index].end <= self.now
            ]
            for dag in chain
        }
        self._dag_states = {dag.id: self._build_dag_state(dag) for dag in chain}
        self._recent_runs_cache: dict[tuple[int, float], list[RunTimes]] = {}

    def _build_dag_state(self, dag: Dag) -> DagState:
        steps = [ForecastStep(parent.id, "publish") for parent in dag.parents]
        dependencies = DagDependencies(
            sensor_steps={f"wait_{step.dag_pk}": [step] for step in steps if dag.kind == "sensors"},
            writer_steps={"step_0": steps} if dag.kind == "tables" else {},
            trigger_steps=steps if dag.kind == "trigger" else [],
            asset_writers=[[step] for step in steps if dag.kind == "assets"],
        )
        successes = {
            step: [
                StepSuccess(run.end or 0, self.get_task_times(run)["publish"].start or 0, run.due)
                for run in self._past_runs[step.dag_pk]
            ]
            for step in steps
        }
        profile = build_dag_profile(dag.id, dag.task_definitions, self._past_runs[dag.id], dependencies, successes)
        return DagState(profile, parse_schedule(dag.cron, None, "UTC"), None, is_paused=False, has_serial_runs=False)

    def get_dag_state(self, dag: int) -> DagState:
        return self._dag_states[dag]

    def get_runs(self, dag: int, since: float) -> list[RunTimes]:
        if (dag, self.now) not in self._recent_runs_cache:
            is_due = self._dags[dag].runs[self._day].due <= self.now
            todays_runs = [get_run_timings(self._dags[dag], self._day, self.now)] if is_due else []
            self._recent_runs_cache[dag, self.now] = self._past_runs[dag][-2:] + todays_runs
        return self._recent_runs_cache[dag, self.now]

    def get_task_times(self, run: RunTimes) -> dict[str, TaskTimes]:
        return run.tasks or {}


@dataclass
class Score:
    # By time window: (forecast error, baseline error, whether the actual end was in the forecast range).
    errors: defaultdict[str, list[tuple[float, float, bool]]] = field(default_factory=lambda: defaultdict(list))
    occurrence_count: int = 0
    no_estimate_count: int = 0
    misses: int = 0
    warned_misses: int = 0
    warnings: int = 0
    false_warnings: int = 0
    repeated_warnings: int = 0


def build_deadline(chain: list[Dag], percentile: int) -> DeadlineConfig:
    """Returns a deadline at the first quarter-hour after the given percentile of the early runs' end times."""
    minutes = min(int(chain[-1].compute_end_percentile(percentile)) // 900 * 15 + 15, 1425)
    table = get_output_table(chain[-1])
    dataset = Dataset(namespace=table.namespace, name=table.name)
    return DeadlineConfig(name=table.name, at=f"{minutes // 60}:{minutes % 60:02}", dataset=dataset)


def simulate_day(chain: list[Dag], deadline_config: DeadlineConfig, day: int, score: Score) -> None:
    data_source, last_dag, midnight = SimulatedDataSource(chain, day), chain[-1], FIRST_DAY + day * DAY
    due_at = deadline_config.calendar.get_next_slot(to_datetime(midnight))
    due, actual_end, dag_state = due_at.timestamp(), last_dag.runs[day].end, data_source.get_dag_state(last_dag.id)
    profile, past_runs = dag_state.profile, last_dag.runs[:day][-MAX_PROFILE_RUNS:]
    window_start = compute_window_start(
        deadline_config.calendar,
        due_at,
        dag_state.schedule,
        profile.due_times,
        profile.median_interval_s,
        profile.baseline_end_offsets["publish"],
    )
    # For a DAG without a schedule, the baseline uses the median start time.
    baseline_end = (
        midnight + median(run.due % DAY for run in past_runs) + median(run.end - run.due for run in past_runs)
    )
    is_at_risk, safe_since, warning_times = False, None, []
    for now in range(int(min(dag.runs[day].due for dag in chain)), int(actual_end), FORECAST_INTERVAL_S):
        data_source.now = now
        estimate = Forecast(data_source, now).estimate_completion(ForecastStep(last_dag.id, "publish"), window_start)
        low, median_end, high = estimate.get_quantiles()
        if now < due:
            was_at_risk = is_at_risk
            is_at_risk, safe_since = evaluate_risk(
                is_at_risk, safe_since, estimate.get_probability_after(due), due_at, to_datetime(now)
            )
            warning_times += [now] * (is_at_risk and not was_at_risk)
        if median_end == inf or estimate.blocking_failure or estimate.stage == "unknown":
            score.no_estimate_count += 1
            continue
        windows = {"from the chain's first run": True, "while the last DAG runs": now >= last_dag.runs[day].due}
        windows["in the 2 h before the deadline"] = due - 7200 <= now < due
        for window, is_in_window in windows.items():
            score.errors[window] += [
                (abs(median_end - actual_end), abs(baseline_end - actual_end), low <= actual_end <= high)
            ] * is_in_window
    score.occurrence_count += 1
    score.misses += actual_end > due
    score.warned_misses += actual_end > due and bool(warning_times) and warning_times[0] <= due - MIN_WARNING_LEAD_S
    score.warnings += len(warning_times)
    score.false_warnings += len(warning_times) * (actual_end <= due)
    score.repeated_warnings += len(warning_times[1:])


def measure_accuracy(seed: int, chain_count: int, day_count: int) -> Score:
    rng, score = random.Random(seed), Score()
    for number in range(chain_count):
        chain = generate_chain(rng, number * 10, rng.randint(2, 6), WARM_UP_DAYS + day_count)
        deadline_config = build_deadline(chain, rng.randint(80, 95))
        for day in range(WARM_UP_DAYS, WARM_UP_DAYS + day_count):
            simulate_day(chain, deadline_config, day, score)
    return score


def print_report(score: Score) -> None:
    print(f"{score.occurrence_count} deadline occurrences, {score.misses} missed")
    for window, rows in score.errors.items():
        mean_error, baseline_error, in_range_rate = (fmean(column) for column in zip(*rows, strict=True))
        median_error, baseline_median = median(row[0] for row in rows), median(row[1] for row in rows)
        print(
            f"  {window} ({len(rows)} forecasts): mean error {mean_error / 60:.1f} min, "
            f"baseline {baseline_error / 60:.1f} ({mean_error / baseline_error:.2f}x); median {median_error / 60:.1f}, "
            f"baseline {baseline_median / 60:.1f} ({median_error / baseline_median:.2f}x); "
            f"in range {in_range_rate:.0%}"
        )
    print(f"  excluded from both, because a failed task prevents an estimate: {score.no_estimate_count}")
    print(f"  misses warned of 15 min ahead: {score.warned_misses / score.misses:.0%}")
    print(f"  false warnings: {score.false_warnings / score.warnings:.0%} of {score.warnings}")
    print(f"  repeated warnings for one occurrence: {score.repeated_warnings}")


def measure_speed(seed: int, deadline_count: int, history_days: int) -> None:
    rng, now = random.Random(seed), to_datetime(FIRST_DAY + WARM_UP_DAYS * DAY + 3600)
    chains = [generate_chain(rng, number * 10, 10, WARM_UP_DAYS + 1) for number in range(deadline_count)]
    with tempfile.TemporaryDirectory() as home:
        db = open_database(Settings(home=Path(home), database_url=None))
        facts = [
            fact for chain in chains for fact in generate_facts(chain, WARM_UP_DAYS - history_days, now.timestamp())
        ]
        with db.write() as conn:
            source, yesterday = add_source(conn, "fleet", now), now - timedelta(days=1)
            dag_facts = [DagFact(observed_at=yesterday, dag_id=f"dag_{dag.id}") for chain in chains for dag in chain]
            ingest_facts(conn, [PreparedFacts(source, "plugin", dag_facts)], yesterday)
            ingest_facts(conn, [PreparedFacts(source, "plugin", facts)], now)
        del facts
        worker.drain_jobs(db, now, [JobKind.EVALUATE_RUN])
        with db.write() as conn:
            deadline_ids = [save_deadline(conn, build_deadline(chain, 90), now) for chain in chains]
        cpu_times = []
        for second in range(6):
            start_time = time.process_time()
            update_deadlines(db, deadline_ids, now + timedelta(seconds=second))
            cpu_times.append(time.process_time() - start_time)
        with db.read() as conn:
            estimate_count = sum(
                deadline.expected_at is not None for deadline in list_deadlines(conn, UNRESTRICTED, now)
            )
        db.close()
    print(
        f"{deadline_count} deadlines over {10 * deadline_count} DAGs, each upstream of a deadline, on SQLite; "
        f"{estimate_count} have an estimate"
    )
    print(
        f"  evaluation: {median(cpu_times[1:]):.2f} CPU s; "
        f"the first, which learns from {history_days} runs per DAG: {cpu_times[0]:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1001, help="the forecaster was developed on seeds below 10")
    parser.add_argument("--chains", type=int, default=200)
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--deadlines", type=int, default=200)
    options = parser.parse_args()
    if options.chains:
        print_report(measure_accuracy(options.seed, options.chains, options.days))
    if options.deadlines:
        measure_speed(options.seed, options.deadlines, history_days=7)


if __name__ == "__main__":
    main()
