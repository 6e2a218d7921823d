"""Converts the timestamps of one request from the sender's clock to the server's."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from dagwatch.domain.clock_skew import MAX_SMALL_OFFSET, NO_OFFSET, infer_offsets, subtract_offset
from dagwatch.domain.fact_timestamps import list_timestamps, map_timestamps
from dagwatch.domain.facts import Run, TryFact
from dagwatch.domain.lineage_facts import AnyFact

# (subject, reported timestamp): identifies a timestamp across requests and ingestion methods.
type TimestampKey = tuple[int, datetime]


def compute_subject(fact: AnyFact) -> int:
    """Returns a hash of the run that `fact` is about, or else of its content."""
    if isinstance(fact, Run | TryFact):
        return compute_run_subject(fact.dag_id, fact.run_id)
    return _compute_hash(replace(fact, observed_at=datetime.min))  # noqa: DTZ901


def compute_run_subject(dag_id: str, run_id: str) -> int:
    return _compute_hash((dag_id, run_id))


def _compute_hash(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(msgspec.json.encode(value), digest_size=8).digest(), signed=True)


def correct_timestamps(
    facts: Sequence[AnyFact],
    received_at: datetime,
    sender_offset: timedelta,
    stored_times: Mapping[TimestampKey, datetime],
    recent_offsets: Collection[timedelta],
) -> tuple[list[AnyFact], dict[TimestampKey, datetime]]:
    """Returns the corrected facts, and the new corrections that must be stored for repeats of their timestamps.

    A timestamp in `stored_times` takes its stored value. Any other is shifted by `sender_offset`, and by an inferred
    offset if it is then still in the future.
    """
    subjects = list(map(compute_subject, facts))
    keys = {(subject, time) for subject, fact in zip(subjects, facts, strict=True) for time in list_timestamps(fact)}
    times = {key: stored_times[key] for key in keys if key in stored_times}
    known_offsets = {*recent_offsets, *(reported_at - time for (_, reported_at), time in times.items())}
    shifted_times = {key: subtract_offset(key[1], sender_offset) for key in keys - times.keys()}
    offsets_by_time = infer_offsets(
        shifted_times.values(),
        received_at,
        [offset - sender_offset for offset in known_offsets if offset > sender_offset],
    )
    offsets = {key: offsets_by_time.get(time, NO_OFFSET) for key, time in shifted_times.items()}
    for subject, fact in zip(subjects, facts, strict=True):
        _extend_small_offset(offsets, subject, fact)
    _backdate_successes(offsets, facts, known_offsets)
    new_times = {key: subtract_offset(time, offsets[key]) for key, time in shifted_times.items()}
    times |= new_times
    corrected_facts = [_apply_times(fact, subject, times) for subject, fact in zip(subjects, facts, strict=True)]
    # An observation time is not repeated under another `sender_offset`, so it is stored only if it was inferred.
    event_keys = {key for subject, fact in zip(subjects, facts, strict=True) for key in _list_event_keys(subject, fact)}
    corrections = {
        key: time for key, time in new_times.items() if offsets[key] or (sender_offset and key in event_keys)
    }
    return corrected_facts, corrections


def _list_event_keys(subject: int, fact: AnyFact) -> list[TimestampKey]:
    timestamps = list_timestamps(fact)
    timestamps.remove(fact.observed_at)
    return [(subject, time) for time in timestamps]


def _extend_small_offset(offsets: dict[TimestampKey, timedelta], subject: int, fact: AnyFact) -> None:
    keys = [key for key in _list_event_keys(subject, fact) if key in offsets]
    if NO_OFFSET < (offset := max((offsets[key] for key in keys), default=NO_OFFSET)) <= MAX_SMALL_OFFSET:
        offsets |= {key: offset for key in keys if not offsets[key]}


def _backdate_successes(
    offsets: dict[TimestampKey, timedelta], facts: Sequence[AnyFact], known_offsets: Collection[timedelta]
) -> None:
    """Moves a successful run with a newly inferred offset to its earliest possible start, where it hides no failure."""
    for run in facts:
        if not (isinstance(run, Run) and run.state == "success" and run.started_at):
            continue
        subject = compute_subject(run)
        offset = offsets.get((subject, run.started_at))
        is_queued_at_correct = run.queued_at and not offsets.get((subject, run.queued_at))
        earliest_start = run.queued_at if is_queued_at_correct else run.run_type == "scheduled" and run.run_after
        if offset and offset not in known_offsets and earliest_start and run.started_at - earliest_start > offset:
            keys = [key for key, key_offset in offsets.items() if key[0] == subject and key_offset == offset]
            offsets |= dict.fromkeys(keys, run.started_at - earliest_start)


def _apply_times(fact: AnyFact, subject: int, times: Mapping[TimestampKey, datetime]) -> AnyFact:
    corrected_fact: AnyFact = map_timestamps(fact, lambda time: times[subject, time])
    return corrected_fact
