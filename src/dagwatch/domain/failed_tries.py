"""The id of a failed try, which encodes its time, and the key that failed tries with one cause share."""

import hashlib
from datetime import UTC, datetime, timedelta

from dagwatch.domain.diagnosis import Diagnosis

# An id is the milliseconds since 1970, followed by these bits, which number the failures of one millisecond.
IDS_PER_MILLISECOND = 2**21

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MAX_MILLISECONDS = 2**63 // IDS_PER_MILLISECOND - 2


def compute_base_id(failed_at: datetime) -> int:
    """Returns the lowest id of the millisecond of `failed_at`, which is clamped to the years 1970-2109."""
    return min(max((failed_at - _EPOCH) // _MILLISECOND, 0), _MAX_MILLISECONDS) * IDS_PER_MILLISECOND


def get_failed_at(try_id: int) -> datetime:
    return _EPOCH + try_id // IDS_PER_MILLISECOND * _MILLISECOND


def compute_cause_key(diagnosis: Diagnosis, dag_pk: int, task_id: str) -> str:
    """Without a fingerprint, which is evidence of a shared cause, equal messages are one cause only within a task."""
    task_signature = f"{dag_pk} {diagnosis.signature} {task_id}"
    return diagnosis.fingerprint or hashlib.sha256(task_signature.encode(errors="replace")).hexdigest()[:16]
