"""Finds the periods in which a mapped task had started but none of its instances was running."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from math import inf
from typing import NamedTuple

import sqlalchemy as sa

from dagwatch.db.bulk import in_list
from dagwatch.db.tables.catalog import tries
from dagwatch.domain.states import ENDED_TRY_STATES

# (start, end) as Unix timestamps.
Interval = tuple[float, float]

_SELECT_MAPPED_TRIES = (
    sa.select(*tries.c["run_pk", "task_id", "map_index", "is_latest", "state", "started_at", "ended_at"])
    .where(in_list(tries.c.run_pk), tries.c.map_index >= 0, tries.c.started_at.is_not(None))
    .order_by(*tries.primary_key)
)


class InstanceTimes(NamedTuple):
    """The start of a map index's first try, and the start and end of its latest. `end` is infinite until it ends."""

    first_start: float
    start: float
    end: float


def load_instance_times(conn: sa.Connection, run_pks: Collection[int]) -> dict[tuple[int, str], list[InstanceTimes]]:
    """Map (run_pk, task_id) of each mapped task to the times of those instances whose latest try has started."""
    instances_by_task = defaultdict(list)
    first_starts: dict[tuple[int, str, int], float] = {}
    rows = conn.execute(_SELECT_MAPPED_TRIES, {"ids": list(run_pks)})
    for run_pk, task_id, map_index, is_latest, state, started_at, ended_at in rows:
        start = started_at.timestamp()
        first_start = first_starts.setdefault((run_pk, task_id, map_index), start)
        if is_latest:
            end = max(start, (ended_at or started_at).timestamp()) if state in ENDED_TRY_STATES else inf
            instances_by_task[run_pk, task_id].append(InstanceTimes(first_start, start, end))
    return instances_by_task


def find_gaps(intervals: Iterable[Interval]) -> list[Interval]:
    """Return the periods between `intervals` that none of them covers, oldest first."""
    gaps, covered_until = [], None
    for start, end in sorted(intervals):
        if covered_until is not None and start > covered_until:
            gaps.append((covered_until, start))
        covered_until = end if covered_until is None else max(covered_until, end)
    return gaps
