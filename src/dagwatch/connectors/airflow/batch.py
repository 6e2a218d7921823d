"""The result of a reader: facts to store in one transaction, the progress that depends on them, and any failures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dagwatch.connectors.airflow.client import AirflowError, AirflowUnavailableError
from dagwatch.connectors.airflow.progress import Progress
from dagwatch.domain.errors import UpstreamError
from dagwatch.domain.facts import AirflowFact


class Failure(NamedTuple):
    message: str
    dag_id: str | None
    # Whether a state change of a run or task may have been missed, in which case the watermark must not advance.
    misses_events: bool


class SyncAbortedError(UpstreamError):
    """Airflow became unavailable. `failures` are those of the batch that was being read."""

    def __init__(self, message: str, failures: Sequence[Failure]) -> None:
        super().__init__(message)
        self.failures = failures


@dataclass
class Batch:
    facts: list[AirflowFact] = field(default_factory=list)
    progress: list[Progress] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def __add__(self, other: Batch) -> Batch:
        return Batch(self.facts + other.facts, self.progress + other.progress, self.failures + other.failures)

    def record_error(self, error: AirflowError, dag_id: str | None = None, *, misses_events: bool = True) -> None:
        """Records `error` so that the sync can continue, or aborts the sync if all other requests would fail too."""
        self.failures.append(Failure(f"{dag_id}: {error}" if dag_id else str(error), dag_id, misses_events))
        if isinstance(error, AirflowUnavailableError):
            raise SyncAbortedError(str(error), self.failures) from error
