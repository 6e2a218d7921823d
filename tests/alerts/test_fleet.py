from datetime import timedelta

from benchmarks.fleet import SimulatedAirflow
from benchmarks.fleet_month import compute_scores, replay_simulation


def test_every_injected_fault_in_a_small_fleet_is_detected_with_fewer_notifications(db):
    fleet = SimulatedAirflow(size=30, days=4, seed=1)
    replay_simulation(db, fleet, poll_interval=timedelta(minutes=30))
    scores, _, mixed_incidents = compute_scores(db, fleet)
    no_fault_score = scores.pop("no fault")
    assert len(scores) == 7
    assert {kind: fault_score.detected_count for kind, fault_score in scores.items()} == {
        kind: fault_score.injected_count for kind, fault_score in scores.items()
    }
    assert [scores[kind].incident_count for kind in ("dead database", "scheduler down", "source unreachable")] == [
        1,
        1,
        1,
    ]
    assert mixed_incidents == []
    assert no_fault_score.notification_count <= 1
    assert sum(fault_score.notification_count for fault_score in scores.values()) < sum(
        fault_score.per_failure_count for fault_score in scores.values()
    )
