"""Finds the cause of a failure in a task's log or error message. Everything in this package is pure."""

from dagwatch.domain.diagnosis.baseline import compute_baseline_digests
from dagwatch.domain.diagnosis.diagnose import depends_on_baseline, diagnose_log
from dagwatch.domain.diagnosis.log_tail import cut_log_tail
from dagwatch.domain.diagnosis.model import Category, Diagnosis, TryContext
from dagwatch.domain.diagnosis.task_error import extract_log_error, has_task_ending

__all__ = [
    "Category",
    "Diagnosis",
    "TryContext",
    "compute_baseline_digests",
    "cut_log_tail",
    "depends_on_baseline",
    "diagnose_log",
    "extract_log_error",
    "has_task_ending",
]
