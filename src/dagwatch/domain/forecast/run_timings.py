"""The timing data of a run, for forecasts and critical paths. Times are Unix timestamps in seconds."""

from msgspec import Struct

from dagwatch.domain.states import ENDED_RUN_STATES


class TaskTimes(Struct, gc=False):
    """The aggregate of all tries and map indexes of a task."""

    state: str | None
    try_number: int = 0
    # The start of the first try, and the start and end of the last one that ran.
    first_start: float | None = None
    start: float | None = None
    end: float | None = None
    pool: str | None = None
    # For a mapped task: the seconds from `start` to `end` in which no instance was in its latest try, because they
    # waited to start or to be retried. Only loaded for critical paths.
    queue_gap_s: float = 0
    retry_gap_s: float = 0


class RunTimes(Struct, gc=False):
    id: int
    run_id: str
    # The scheduled time, or the trigger time.
    due: float
    state: str | None
    start: float | None
    end: float | None
    is_scheduled: bool
    # None until loaded.
    tasks: dict[str, TaskTimes] | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED_RUN_STATES


class TaskDefinition(Struct, gc=False):
    upstream: list[str]
    is_sensor: bool = False
    trigger_rule: str | None = None
    retries: int = 0
    retry_delay_s: float | None = None


def compute_ready_time(run: RunTimes, definition: TaskDefinition, started_at: float) -> float:
    """Return the earliest time at which a task that started at `started_at` was ready to run."""
    tasks = run.tasks or {}
    upstream_ends = [
        end for task_id in definition.upstream if task_id in tasks and (end := tasks[task_id].end) and end <= started_at
    ]
    return min(max([run.start or run.due, *upstream_ends]), started_at)
