"""Compares everything that a DAG depends on between two times. It reads no file text and computes no diff."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Literal, NamedTuple, get_args

import sqlalchemy as sa

from dagwatch.catalog.versions import load_spans
from dagwatch.domain.facts import IngestionMethod
from dagwatch.domain.versions import SeriesKey, Span, Transition, get_value_at, select_transitions

# In the order in which changes are listed.
ChangeKind = Literal["dag_file", "module", "conf", "airflow", "provider", "bundle_version", "dag_version"]
_KIND_ORDER = get_args(ChangeKind)


class Difference(NamedTuple):
    """For a file, `before` and `after` are digests. None means that a module or a provider was absent."""

    kind: ChangeKind
    # A fileloc, a provider's name, or empty.
    name: str
    before: str | None
    after: str | None
    # The latest time at which the difference can have arisen.
    at: datetime


@dataclass(frozen=True)
class Comparison:
    fileloc: str | None
    # Every series that was compared, including those that have no span.
    spans_by_key: Mapping[SeriesKey, Sequence[Span]]
    # The transitions of the series whose value differs.
    transitions: Sequence[Transition]

    def list_differences(self) -> list[Difference]:
        return list_differences(self.transitions, {self.fileloc})


def compare_dag(
    conn: sa.Connection,
    source_id: int,
    dag_id: str | None,
    fileloc: str | None,
    start: datetime,
    end: datetime,
    *,
    with_uncertain: bool = True,
) -> Comparison:
    """`with_uncertain` includes the changes that were seen after `end` and may have happened before it."""
    keys = [SeriesKey("file", fileloc), SeriesKey("imports", fileloc)] if fileloc else []
    for method in get_args(IngestionMethod):
        keys += [SeriesKey("airflow", "", method), SeriesKey("providers", "", method)]
        if dag_id:
            keys += [SeriesKey("dag_version", dag_id, method), SeriesKey("bundle_version", dag_id, method)]
    spans_by_key = load_spans(conn, source_id, keys, start, end)
    if fileloc and (import_spans := spans_by_key[imports_key := SeriesKey("imports", fileloc)]):
        # A module that is imported at only one of the two times is a change of the imports instead.
        before, after = (parse_module_filelocs(get_value_at(imports_key, import_spans, time)) for time in (start, end))
        spans_by_key |= load_spans(conn, source_id, [SeriesKey("file", name) for name in before & after], start, end)
    transitions = [
        transition
        for key, spans in spans_by_key.items()
        for transition in select_transitions(key, spans, start, end, with_uncertain=with_uncertain)
    ]
    return Comparison(fileloc, spans_by_key, transitions)


def parse_module_filelocs(imports_value: str) -> set[str]:
    return set(json.loads(imports_value)["filelocs"])


def list_differences(transitions: Iterable[Transition], dag_filelocs: Set[str | None]) -> list[Difference]:
    """Returns the net effect of `transitions`. A change that several series show is listed once."""
    differences: dict[object, Difference] = {}
    ordered_transitions = sorted(transitions, key=lambda transition: (transition.key, transition.seen_at))
    for key, group in groupby(ordered_transitions, lambda transition: transition.key):
        series = list(group)
        for item in _iter_differences(key, series[0].before, series[-1].after, series[-1].latest_at, dag_filelocs):
            identity = (item.kind, item.name, item.before, item.after)
            differences[identity] = min(item, differences.get(identity, item))
    return sort_differences(differences.values())


def sort_differences(differences: Iterable[Difference]) -> list[Difference]:
    return sorted(differences, key=lambda item: (_KIND_ORDER.index(item.kind), item.name, item.at))


def _iter_differences(
    key: SeriesKey, before: str, after: str, at: datetime, dag_filelocs: Set[str | None]
) -> Iterator[Difference]:
    match key.kind:
        case "file":
            yield Difference("dag_file" if key.name in dag_filelocs else "module", key.name, before, after, at)
        case "imports":
            old_filelocs, new_filelocs = parse_module_filelocs(before), parse_module_filelocs(after)
            yield from (Difference("module", name, None, "imported", at) for name in new_filelocs - old_filelocs)
            yield from (Difference("module", name, "imported", None, at) for name in old_filelocs - new_filelocs)
        case "providers":
            old_versions, new_versions = json.loads(before), json.loads(after)
            for name in old_versions | new_versions:
                if old_versions.get(name) != new_versions.get(name):
                    yield Difference("provider", name, old_versions.get(name), new_versions.get(name), at)
        case kind:
            yield Difference(kind, "", before, after, at)
