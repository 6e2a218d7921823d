"""Airflow's run types, and its run and task instance states."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

# The demo generates a history of runs with this type. They count as scheduled runs, as do runs of an unknown type.
_SIMULATED_RUN_TYPE = "simulated"
SCHEDULED_RUN_TYPES = (None, "scheduled", _SIMULATED_RUN_TYPE)

ENDED_RUN_STATES = frozenset({"success", "failed"})
FAILED_STATES = frozenset({"failed", "upstream_failed"})

# A try in up_for_retry has ended, because the retry is a new try.
ENDED_TRY_STATES = frozenset({"success", "failed", "skipped", "upstream_failed", "removed", "up_for_retry"})
# A try in one of these states has started, and will resume with the same try_number.
SUSPENDED_TRY_STATES = frozenset({"deferred", "up_for_reschedule", "awaiting_input"})

# The state of a mapped task is the first of these that any of its instances has.
_STATES_BY_PRIORITY = (
    *("failed", "upstream_failed", "up_for_retry", "restarting", "running", "deferred", "awaiting_input"),
    *("up_for_reschedule", "queued", "scheduled", None, "success", "skipped", "removed"),
)
_STATE_RANKS = {state: rank for rank, state in enumerate(_STATES_BY_PRIORITY)}


def is_simulated(run_type: Any) -> Any:
    """`run_type` is a value or a SQL column, and the result is a bool or a SQL condition."""
    return run_type == _SIMULATED_RUN_TYPE


def aggregate_task_state(instance_states: Iterable[str | None]) -> str | None:
    """Return a task's state from those of its instances. An unknown state ranks directly before None."""
    return min(instance_states, key=lambda state: (_STATE_RANKS.get(state, _STATE_RANKS[None] - 0.5), state or ""))


def compute_duration_ms(started_at: datetime | None, ended_at: datetime | None) -> int | None:
    if started_at is None or ended_at is None:
        return None
    return max(0, round((ended_at - started_at).total_seconds() * 1000))
