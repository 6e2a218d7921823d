"""Estimates the offset of a sender's clock: how far it is ahead of the server's, or negative if it is behind.

An offset is measured if the sender's current time is known. Otherwise it is inferred from the lead of its timestamps
over the time of receipt. A positive lead proves an offset. A negative one may be a delivery delay, so it counts only
once it has stayed constant.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

NO_OFFSET = timedelta()
# A smaller offset is not corrected, because it cannot be distinguished from request latency.
CLOCK_TOLERANCE = timedelta(seconds=30)
# The time for which a lead must stay constant to be confirmed as the sender's offset.
CONFIRMATION_PERIOD = timedelta(minutes=1)
# Timestamps that are further apart are not attributed to the same clock.
MAX_TIMESTAMP_GAP = timedelta(days=7)
# A smaller offset can be shorter than a run, whose start then appears to be correct while its end is in the future.
MAX_SMALL_OFFSET = timedelta(hours=1)


class Receipt(NamedTuple):
    # By the server's clock. None stands for the time of ingestion.
    received_at: datetime | None = None
    # The measured offset of the sender's clock, if known.
    offset_s: float | None = None


@dataclass(frozen=True)
class SenderClock:
    # The measured or confirmed offset.
    offset: timedelta = NO_OFFSET
    # A lead that is not confirmed yet, and the sender's time at which it first appeared.
    candidate_offset: timedelta = NO_OFFSET
    candidate_since: datetime | None = None

    def round_offset(self, measured_offset: timedelta) -> timedelta:
        """Returns the stored offset or zero if one is within tolerance, so that latency does not change durations."""
        nearest_offset = min(NO_OFFSET, self.offset, key=lambda offset: abs(offset - measured_offset))
        return nearest_offset if abs(nearest_offset - measured_offset) <= CLOCK_TOLERANCE else measured_offset

    def observe_lead(self, reported_at: datetime, received_at: datetime) -> SenderClock:
        """`reported_at` is the latest observation in a request of a kind that is normally sent without delay."""
        lead = reported_at - received_at
        if (offset := self.round_offset(lead)) in (NO_OFFSET, self.offset):
            return SenderClock(offset)
        if self.candidate_since is None or abs(lead - self.candidate_offset) > CLOCK_TOLERANCE / 2:
            return replace(self, candidate_offset=lead, candidate_since=reported_at)
        if reported_at - self.candidate_since < CONFIRMATION_PERIOD:
            return self
        return SenderClock(max(lead, self.candidate_offset))


def explains_lead(offset: timedelta, lead: timedelta) -> bool:
    """Whether a clock with `offset` and a delivery delay explain `lead` better than a correct clock does."""
    delay = offset - lead
    return delay >= -CLOCK_TOLERANCE and (offset < NO_OFFSET or delay < min(offset / 2, MAX_TIMESTAMP_GAP))


def infer_offsets(
    timestamps: Iterable[datetime], received_at: datetime, known_offsets: Collection[timedelta] = ()
) -> dict[datetime, timedelta]:
    """Returns the offset of each timestamp that is in the future, or that is close to one which is.

    Timestamps from one clock share one offset, which preserves their order and durations. An outlier has its own.
    """
    offsets: dict[datetime, timedelta] = {}
    offset, previous = NO_OFFSET, None
    for timestamp in sorted(set(timestamps), reverse=True):
        lead = timestamp - received_at
        is_future = lead > CLOCK_TOLERANCE
        max_gap = MAX_TIMESTAMP_GAP if is_future else min(offset / 2, MAX_TIMESTAMP_GAP)
        if previous is None or previous - timestamp >= max_gap:
            if not is_future:
                break
            offset = min((known for known in known_offsets if explains_lead(known, lead)), default=lead)
        offsets[timestamp], previous = offset, timestamp
    return offsets


def subtract_offset(timestamp: datetime, offset: timedelta) -> datetime:
    """Returns `timestamp` unchanged if the result is outside the range of datetime."""
    try:
        return timestamp - offset
    except OverflowError:
        return timestamp
