"""The inputs, intermediate values and result of a diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Category = Literal["connection", "authentication", "missing_object", "data", "resource", "timeout", "code", "unknown"]

MAX_EXCERPT_LINES = 12


@dataclass(frozen=True)
class TryContext:
    dag_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    hostname: str | None = None
    # From `compute_baseline_digests`, for the task's last successful log.
    baseline_digests: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Diagnosis:
    # One line, with secrets masked.
    cause: str | None = None
    # Line numbers start at 1 and refer to `log.split("\n")`.
    cause_line: int | None = None
    excerpt_lines: tuple[int, ...] = ()
    category: Category = "unknown"
    # Equal for failures of any tasks that share a cause. None without evidence of a cause that can be shared.
    fingerprint: str | None = None
    # Equal when a task fails in the same way again. None only if `cause` is None.
    signature: str | None = None
    # Whether `cause` says only that something failed, as "Bash command failed" does.
    is_wrapper: bool = False


@dataclass(slots=True)
class Line:
    """A line without its prefixes. The lines of one JSON record have the same number; those of `error` have 0."""

    number: int
    text: str
    # The level of the Airflow record that contains the line, or "".
    level: str
    starts_record: bool


@dataclass(frozen=True)
class Finding:
    """A candidate cause. Indexes refer to the list of `Line`s."""

    index: int
    text: str
    # Lines for the excerpt, most important first.
    related_indexes: Sequence[int] = ()
    # Further lines of the message, which can name the host or object.
    detail: str = ""
    # None if it is to be inferred from `text`.
    category: Category | None = None
    # What failures must have in common to share this cause. None if it is to be inferred; "" if they never share it.
    evidence: str | None = None
