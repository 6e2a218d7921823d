"""Replays a month of simulated DAGs through ingestion, health and alerts. Counts detected faults and notifications.

python -m benchmarks.fleet_month [--dags 500] [--days 31] [--seed 1]
"""

import argparse
import tempfile
import time
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from benchmarks.fleet import END, HOUR, MINUTE, Fault, SimulatedAirflow, format_run_id
from dagwatch import worker
from dagwatch.alerts.model import OUTAGE_KINDS
from dagwatch.alerts.notifications.channels import ChannelConfig, save_channel
from dagwatch.alerts.notifications.delivery import list_deliveries
from dagwatch.alerts.schemas import AlertView, IncidentFilter, IncidentView, list_incidents
from dagwatch.auth.scope import UNRESTRICTED
from dagwatch.catalog.sources import add_source
from dagwatch.db.engine import Database, open_database
from dagwatch.db.job_kinds import JobKind
from dagwatch.domain.facts import Heartbeat
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.settings import Settings


@dataclass
class Score:
    injected_count: int = 0
    detected_count: int = 0
    incident_count: int = 0
    # Notifications that open or escalate an incident.
    notification_count: int = 0
    per_failure_count: int = 0


def replay_simulation(
    db: Database, simulation: SimulatedAirflow, poll_interval: timedelta = timedelta(minutes=15)
) -> None:
    now, sent_count, observation_times = simulation.start, 0, [fact.observed_at for fact in simulation.facts]
    with db.write() as conn:
        source = add_source(conn, "prod", now)
        # Messages are counted in the outbox and never sent.
        save_channel(conn, ChannelConfig(name="pager", type="webhook", url="http://127.0.0.1/", secret="unused"), now)
    while now < END:
        if not simulation.find_fault("source unreachable", now):
            outage = simulation.find_fault("scheduler down", now)
            seen_at = outage.start if outage else now
            heartbeat = Heartbeat(observed_at=now, scheduler_seen_at=seen_at, interval_s=poll_interval.total_seconds())
            available_count = bisect_right(observation_times, now)
            prepared = PreparedFacts(source, "plugin", [*simulation.facts[sent_count:available_count], heartbeat])
            with db.write() as conn:
                ingest_facts(conn, [prepared], now)
            sent_count = available_count
        worker.drain_jobs(db, now)
        worker.drain_jobs(db, now + MINUTE, [JobKind.DISPATCH_NOTIFICATIONS])
        now += poll_interval


def find_causing_fault(simulation: SimulatedAirflow, alert: AlertView) -> Fault | None:
    """Returns the injected fault that caused `alert`, if any."""
    return next((fault for fault in simulation.faults if is_caused_by(alert, fault)), None)


def is_caused_by(alert: AlertView, fault: Fault) -> bool:
    if alert.kind in OUTAGE_KINDS:
        kind = "source unreachable" if alert.kind == "source_down" else "scheduler down"
        return fault.kind == kind and fault.start - HOUR <= alert.since <= fault.end
    if alert.kind == "missed_run":
        return (
            fault.kind == "missed run"
            and (alert.dag_id, format_run_id(fault.start)) in fault.affected_runs
            and fault.start <= alert.since <= fault.start + 6 * HOUR
        )
    return fault.kind != "scheduler down" and (alert.dag_id, alert.run_id) in fault.affected_runs


def compute_scores(db: Database, simulation: SimulatedAirflow) -> tuple[dict[str, Score], int, list[IncidentView]]:
    """Returns the scores by fault kind, the count of "resolved" messages, and the incidents that mix two faults."""
    with db.read() as conn:
        incidents = list_incidents(conn, UNRESTRICTED, IncidentFilter(), END, limit=100_000).items
        messages = list_deliveries(conn, UNRESTRICTED, limit=100_000).items
    notification_counts = Counter(
        message.incident_id for message in messages if message.event not in ("resolved", "reminder")
    )
    scores = {fault.kind: Score() for fault in simulation.faults} | {"no fault": Score()}
    detected_faults, mixed_incidents = set(), []
    for incident in incidents:
        if notification_counts[incident.id]:
            fault = find_causing_fault(simulation, incident.alerts[0])
            detected_faults.add(fault)
            scores[fault.kind if fault else "no fault"].incident_count += 1
            scores[fault.kind if fault else "no fault"].notification_count += notification_counts[incident.id]
            if len({find_causing_fault(simulation, alert) for alert in incident.alerts} - {None}) > 1:
                mixed_incidents.append(incident)
    for fault in simulation.faults:
        # A fault is undetectable, and not counted, if another fault had already failed its run.
        if fault.affected_runs or fault.kind in ("scheduler down", "source unreachable"):
            scores[fault.kind].injected_count += 1
            scores[fault.kind].detected_count += fault in detected_faults
            scores[fault.kind].per_failure_count += len(fault.affected_runs) or 1
    return scores, sum(message.event == "resolved" for message in messages), mixed_incidents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("dags", 500), ("days", 31), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    simulation = SimulatedAirflow(options.dags, options.days, options.seed)
    with tempfile.TemporaryDirectory() as home:
        db = open_database(Settings(home=Path(home), database_url=None))
        start_time = time.process_time()
        replay_simulation(db, simulation)
        print(f"{options.dags} DAGs, {options.days} days, {len(simulation.facts):,} facts", end=", ")
        print(f"{time.process_time() - start_time:.0f} s of CPU\n")
        scores, resolved_count, mixed_incidents = compute_scores(db, simulation)
        db.close()
    rows = {kind: list(vars(score).values()) for kind, score in scores.items()}
    rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    for kind, cells in {"fault": ["injected", "detected", "incidents", "notified", "per failure"], **rows}.items():
        print(f"{kind:20}" + "".join(f"{cell:>13}" for cell in cells))
    print(f"\n'resolved' messages: {resolved_count}. Incidents that mix two faults: {len(mixed_incidents)}.")


if __name__ == "__main__":
    main()
