"""A harness that simulates DAG runs on a clock that the test controls."""

from datetime import UTC, datetime, timedelta

import pytest

from dagwatch import worker
from dagwatch.alerts.schemas import IncidentFilter, list_incidents
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.sources import add_source
from dagwatch.deadlines.schemas import list_deadlines
from dagwatch.deadlines.store import load_deadline_alerts, save_deadline
from dagwatch.domain import facts as f
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts

# A Wednesday.
TODAY = datetime(2026, 2, 11, tzinfo=UTC)
MINUTE = timedelta(minutes=1)


def parse_time(time_of_day, day_offset=0):
    hours, minutes = map(int, time_of_day.split(":"))
    return TODAY + timedelta(days=day_offset, hours=hours, minutes=minutes)


class DeadlineHarness:
    """Each DAG is a chain of tasks. Runs are planned with durations in minutes, and ingested up to `now`."""

    def __init__(self, db):
        self.db, self.now = db, parse_time("03:00")
        self.sources, self._source_names, self._default_minutes, self._planned_runs = {}, {}, {}, []
        self.sends_heartbeats = True

    def add_dag(self, dag_id, schedule, task_minutes, source="prod", task_fields=None, **fields):
        if source not in self.sources:
            with self.db.write() as conn:
                self.sources[source] = add_source(conn, source, self.now)
        self._source_names[dag_id], self._default_minutes[dag_id] = source, task_minutes
        common_fields, task_ids = {"observed_at": self.now, "dag_id": dag_id}, list(task_minutes)
        self.send_facts(
            f.Dag(**common_fields, schedule=schedule, **{"is_active": True, "is_paused": False} | fields),
            *(
                f.Task(
                    **common_fields,
                    task_id=task_id,
                    downstream_task_ids=task_ids[index + 1 : index + 2],
                    **(task_fields or {}).get(task_id, {}),
                )
                for index, task_id in enumerate(task_ids)
            ),
        )

    def plan_history(self, dag_id, time_of_day, days=8, **fields):
        for day_offset in range(-days, 0):
            self.plan_run(
                dag_id, parse_time(time_of_day, day_offset), duration_factor=1 + day_offset % 3 / 100, **fields
            )

    def plan_run(self, dag_id, due, run_type="scheduled", duration_factor=1, failing_task_id=None, **task_minutes):
        self._planned_runs.append(
            (dag_id, due, run_type, failing_task_id, {**self._default_minutes[dag_id], **task_minutes}, duration_factor)
        )

    def advance_to(self, time_of_day, day_offset=0):
        self.now, facts, unfinished = parse_time(time_of_day, day_offset), [], []
        for planned_run in self._planned_runs:
            run_facts = list(self._build_run_facts(*planned_run))
            facts += run_facts
            unfinished += [planned_run] * (not run_facts or run_facts[-1].state == "running")
        self._planned_runs = unfinished
        self.send_facts(*facts)
        return self.get_deadline() if self.list_deadlines() else None

    def _build_run_facts(self, dag_id, due, run_type, failing_task_id, task_minutes, duration_factor):
        if due > self.now:
            return
        key_fields, end, state = {"observed_at": self.now, "dag_id": dag_id, "run_id": due.isoformat()}, due, "success"
        for task_id, duration_minutes in task_minutes.items():
            start, end = end, end + duration_minutes * duration_factor * MINUTE
            state = "running" if end > self.now else "failed" if task_id == failing_task_id else "success"
            times = {"started_at": start, "ended_at": None if state == "running" else end}
            yield f.Try(**key_fields, task_id=task_id, try_number=1, state=state, **times)
            if state != "success":
                break
        yield f.Run(**key_fields, run_type=run_type, run_after=due, state=state, **times | {"started_at": due})

    def send_facts(self, *facts):
        heartbeats = [
            f.Heartbeat(observed_at=self.now, scheduler_seen_at=self.now, interval_s=30)
        ] * self.sends_heartbeats
        with self.db.write() as conn:
            for name, source in self.sources.items():
                source_facts = [fact for fact in facts if self._source_names[fact.dag_id] == name]
                ingest_facts(conn, [PreparedFacts(source, "plugin", source_facts + heartbeats)], self.now)
        worker.drain_jobs(self.db, self.now)

    def create_deadline(self, time_of_day="08:00", **fields):
        self.advance_to(f"{self.now:%H:%M}", (self.now - TODAY).days)
        target = {} if "dataset" in fields else {"source": "prod", "dag_id": "finance"}
        with self.db.write() as conn:
            save_deadline(conn, DeadlineConfig(name="Finance", at=time_of_day, **target | fields), self.now)
        worker.drain_jobs(self.db, self.now)
        return self.get_deadline()

    def list_deadlines(self):
        with self.db.read() as conn:
            return list_deadlines(conn, UNRESTRICTED, self.now)

    def get_deadline(self):
        return self.list_deadlines()[0]

    def list_alerts(self):
        with self.db.read() as conn:
            return load_deadline_alerts(conn, ["Finance"])

    def list_alert_kinds(self):
        return [alert.kind for alert in self.list_alerts()]

    def list_open_incidents(self):
        worker.drain_jobs(self.db, self.now + MINUTE, ["group_alerts"])
        with self.db.read() as conn:
            return list_incidents(conn, UNRESTRICTED, IncidentFilter(status="open"), self.now).items


@pytest.fixture
def harness(db):
    return DeadlineHarness(db)


@pytest.fixture
def finance_harness(harness):
    """Starts at 06:00 and usually ends at 07:00."""
    harness.add_dag(
        "finance", "0 6 * * *", {"extract": 20, "load": 40}, task_fields={"load": {"retries": 1, "retry_delay_s": 600}}
    )
    harness.plan_history("finance", "06:00")
    return harness
