"""Three weeks of simulated runs, so that the demo's charts have data from the start."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta

from dagwatch.catalog.dags import Dag, Task
from dagwatch.domain.facts import AirflowFact, Run, Try, TryDetail
from dagwatch.domain.schedules import parse_schedule

HISTORY_DURATION = timedelta(weeks=3)
# Airflow's approximate startup time per task, which is added to the task's duration.
OVERHEAD_S = 1.5
BASELINE_DURATIONS_S = {
    "extract.web_shop": 6,
    "extract.marketplace": 4,
    "load_orders": 8,
    "load_payments": 6,
    "reconcile": 5,
    "build_index": 9,
    "build_revenue": 12,
    "render": 4,
    "download": 4,
    "import_catalog": 7,
}
# DAGs without a schedule: (cron expression of their simulated triggers, time since the triggers stopped).
EXTERNALLY_TRIGGERED_DAGS = {
    "partner_feed": ("5 */2 * * *", timedelta(hours=6)),
    "revenue_report": ("1 6 * * *", timedelta()),
}


def simulate_history(dag: Dag, tasks: list[Task], now: datetime) -> Iterator[AirflowFact]:
    cron, idle_duration = EXTERNALLY_TRIGGERED_DAGS.get(dag.dag_id, (dag.schedule, timedelta()))
    if schedule := parse_schedule(cron, None, dag.timezone):
        rng = random.Random(dag.dag_id)
        slots = [schedule.get_next_slot(now - HISTORY_DURATION)]
        while (slot := schedule.get_next_slot(slots[-1])) < now - idle_duration:
            slots.append(slot)
        # Airflow itself runs the last slot before its startup.
        for slot in slots[:-1] if dag.schedule and dag.recent_runs else slots:
            yield from _simulate_run(dag.dag_id, tasks, slot, rng, now)


def _simulate_run(
    dag_id: str, tasks: list[Task], slot: datetime, rng: random.Random, now: datetime
) -> Iterator[AirflowFact]:
    # Airflow's run snapshots omit these runs, and would deactivate any with an earlier observed_at.
    observed_at = now + timedelta(days=3650)
    run_id = f"simulated__{slot.isoformat()}"
    started_at = slot + timedelta(seconds=rng.uniform(0.5, 2))
    task_ends: dict[str, datetime] = {}
    for task in tasks:
        ready_at = max((task_ends[task_id] for task_id in task.upstream_task_ids), default=started_at)
        for map_index in range(3) if task.is_mapped else [-1]:
            current_time = ready_at
            is_flaky = task.retries and rng.random() < 0.04
            for try_number, state in enumerate(["failed", "success"] if is_flaky else ["success"], 1):
                queued_at = current_time + timedelta(seconds=rng.uniform(0.2, 1))
                try_started_at = queued_at + timedelta(seconds=rng.uniform(0.3, 1.5))
                duration_s = (BASELINE_DURATIONS_S.get(task.task_id, 3) + OVERHEAD_S) * rng.lognormvariate(0, 0.08)
                current_time = try_started_at + timedelta(seconds=duration_s)
                key = {"dag_id": dag_id, "run_id": run_id, "task_id": task.task_id, "map_index": map_index}
                timestamps = {"queued_at": queued_at, "started_at": try_started_at, "ended_at": current_time}
                yield Try(
                    observed_at=observed_at, **key, try_number=try_number, state=state, **timestamps, pool=task.pool
                )
                if state == "failed":
                    yield TryDetail(
                        observed_at=observed_at, **key, try_number=try_number, error="TimeoutError: simulated"
                    )
            task_ends[task.task_id] = max(current_time, task_ends.get(task.task_id, current_time))
    yield Run(
        observed_at=observed_at,
        dag_id=dag_id,
        run_id=run_id,
        run_type="simulated",
        state="success",
        run_after=slot,
        queued_at=slot,
        started_at=started_at,
        ended_at=max(task_ends.values(), default=started_at),
    )
