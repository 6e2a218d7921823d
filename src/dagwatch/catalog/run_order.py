"""The order of a DAG's runs."""

from datetime import datetime

from dagwatch.domain.merging import Row

_DUE_COLUMNS = ("run_after", "logical_date", "queued_at", "started_at", "first_seen_at")


def compute_sort_time(run: Row) -> datetime:
    """Returns when `run` was due. A run that started or exists before it is due sorts by that time instead."""
    due_at: datetime = next(run[name] for name in _DUE_COLUMNS if run[name])
    existed_at: datetime = run["started_at"] or run["ended_at"] or run["queued_at"] or run["first_seen_at"]
    return min(due_at, existed_at)
