"""The history of one versioned value, such as a file's digest or Airflow's version, and when it changed."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Literal, NamedTuple

VersionKind = Literal["file", "imports", "dag_version", "bundle_version", "airflow", "providers"]

# Senders report these kinds only when they change, so the previous report does not bound the time of a change.
_KINDS_REPORTED_ON_CHANGE = frozenset({"file", "imports", "bundle_version"})
# For those kinds: how long before its report a change is assumed to have happened, if the sender does not say.
DEFAULT_REPORT_DELAY = timedelta(minutes=10)
# Airflow's database has the previous text of an edited file for up to this long.
MAX_PARSE_DELAY = timedelta(minutes=5)
# Two changes are one deploy if they can have happened within DEPLOY_GAP, and were seen within MAX_DEPLOY_REPORT_GAP.
DEPLOY_GAP = timedelta(minutes=1)
MAX_DEPLOY_REPORT_GAP = timedelta(minutes=15)


class SeriesKey(NamedTuple):
    kind: VersionKind
    # A fileloc or a dag_id. Empty for a value of the whole source.
    name: str = ""
    # Empty for files. Other values have a series per ingestion method, because Airflow's components can differ.
    method: str = ""


class Span(NamedTuple):
    """Consecutive observations of one value."""

    first_seen_at: datetime
    last_seen_at: datetime
    value: str
    # If the sender knows them: when the value was set, and the last time at which it had the previous value.
    modified_at: datetime | None = None
    unchanged_at: datetime | None = None


class Transition(NamedTuple):
    """A change of a series, which happened between `earliest_at` and `latest_at`."""

    key: SeriesKey
    before: str
    after: str
    seen_at: datetime
    earliest_at: datetime
    latest_at: datetime


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Returns `spans` in order, with equal neighbors joined. A span is split by another value that falls within it."""
    points = [
        point
        for span in spans
        for point in (
            span._replace(last_seen_at=span.first_seen_at),
            Span(span.last_seen_at, span.last_seen_at, span.value),
        )
    ]
    value_by_time = dict(sorted((point.first_seen_at, point.value) for point in points))
    points = [point for point in points if point.value == value_by_time[point.first_seen_at]]
    groups = groupby(sorted(points, key=attrgetter("first_seen_at")), attrgetter("value"))
    return [_join_points(list(group)) for _, group in groups]


def _join_points(points: Sequence[Span]) -> Span:
    first_seen_at = points[0].first_seen_at
    modified_times = (point.modified_at for point in points if point.modified_at)
    unchanged_times = (point.unchanged_at for point in points if point.unchanged_at)
    return Span(
        first_seen_at,
        points[-1].last_seen_at,
        points[0].value,
        min((time for time in modified_times if time <= first_seen_at), default=None),
        max((time for time in unchanged_times if time <= first_seen_at), default=None),
    )


def build_transition(key: SeriesKey, previous: Span, span: Span) -> Transition:
    seen_at = span.first_seen_at
    # A rollback can restore a file together with its old modification time, which then does not date the change.
    min_modified_at = max(previous.first_seen_at, (span.unchanged_at or previous.last_seen_at) - MAX_PARSE_DELAY)
    if span.modified_at and span.modified_at > min_modified_at:
        return Transition(key, previous.value, span.value, seen_at, span.modified_at, span.modified_at)
    earliest_at = previous.last_seen_at
    if key.kind in _KINDS_REPORTED_ON_CHANGE:
        earliest_at = span.unchanged_at or max(earliest_at, seen_at - DEFAULT_REPORT_DELAY)
    return Transition(key, previous.value, span.value, seen_at, earliest_at, seen_at)


def select_transitions(
    key: SeriesKey, spans: Sequence[Span], start: datetime, end: datetime, *, with_uncertain: bool = True
) -> list[Transition]:
    """Returns the transitions after `start` and up to `end`. The result is empty if they restore the first value.

    If there is none, `with_uncertain` selects one that was seen after `end` and may have happened before it.
    """
    all_transitions = [build_transition(key, *pair) for pair in pairwise(spans)]
    transitions = [transition for transition in all_transitions if start < transition.latest_at <= end]
    if not transitions and with_uncertain:
        return [transition for transition in all_transitions if transition.earliest_at < end < transition.latest_at][:1]
    return transitions if transitions and transitions[0].before != transitions[-1].after else []


def get_value_at(key: SeriesKey, spans: Sequence[Span], time: datetime) -> str:
    """Returns the first known value if `time` is before all `spans`."""
    transitions = (build_transition(key, *pair) for pair in pairwise(spans))
    return [spans[0].value, *(transition.after for transition in transitions if transition.latest_at <= time)][-1]


def group_deploys(transitions: Iterable[Transition]) -> list[list[Transition]]:
    """Groups the transitions that happened together. A second change of one series starts another deploy."""
    deploys: list[list[Transition]] = []
    keys: set[SeriesKey] = set()
    for transition in sorted(transitions, key=attrgetter("seen_at", "key")):
        if not deploys or transition.key in keys or not _is_same_deploy(deploys[-1][-1], transition):
            deploys.append([])
            keys = set()
        deploys[-1].append(transition)
        keys.add(transition.key)
    return deploys


def _is_same_deploy(previous: Transition, transition: Transition) -> bool:
    is_near = transition.earliest_at <= previous.seen_at + DEPLOY_GAP
    return is_near and transition.seen_at <= previous.seen_at + MAX_DEPLOY_REPORT_GAP
