"""Stores and loads the history of each source's files and versions."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import msgspec
import sqlalchemy as sa

from dagwatch.db.bulk import select_batch
from dagwatch.db.schema import Time
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.versions import file_texts, version_spans
from dagwatch.domain import facts as f
from dagwatch.domain.lineage_facts import FactIndex
from dagwatch.domain.versions import SeriesKey, Span, Transition, build_transition, merge_spans

type Observation = tuple[SeriesKey, Span]

_SERIES_COLUMNS = ("source_id", *SeriesKey._fields)


def _build_series_conditions(table: sa.FromClause) -> list[sa.ColumnElement[bool]]:
    return [table.c[name] == sa.bindparam(name, type_=table.c[name].type) for name in _SERIES_COLUMNS]


def _build_spans_query() -> sa.Select[*tuple[object, ...]]:
    other = version_spans.alias()
    start, end = sa.bindparam("start", type_=Time), sa.bindparam("end", type_=Time)
    series_query = sa.select(other).where(*_build_series_conditions(other))
    previous = series_query.with_only_columns(sa.func.max(other.c.first_seen_at)).where(other.c.first_seen_at <= start)
    following = series_query.with_only_columns(sa.func.min(other.c.first_seen_at)).where(other.c.first_seen_at > end)
    is_in_range = version_spans.c.first_seen_at.between(
        sa.func.coalesce(previous.scalar_subquery(), start), sa.func.coalesce(following.scalar_subquery(), end)
    )
    return sa.select(*version_spans.c[Span._fields]).where(*_build_series_conditions(version_spans), is_in_range)


_SELECT_SPANS = _build_spans_query()
_DELETE_SPAN = version_spans.delete().where(
    *_build_series_conditions(version_spans), version_spans.c.first_seen_at == sa.bindparam("first_seen_at")
)


def load_spans(
    conn: sa.Connection, source_id: int, keys: Collection[SeriesKey], start: datetime, end: datetime
) -> dict[SeriesKey, list[Span]]:
    """Returns each series in order, from the span that is current at `start` to the first one after `end`."""
    parameter_sets = [{"source_id": source_id, **key._asdict(), "start": start, "end": end} for key in keys]
    return {
        key: sorted(Span(*row[: len(Span._fields)]) for row in rows)
        for key, rows in zip(keys, select_batch(conn, _SELECT_SPANS, parameter_sets), strict=True)
    }


def load_transitions(conn: sa.Connection, source_id: int, start: datetime, end: datetime) -> list[Transition]:
    """Returns the transitions of all series that were seen between `start` and `end`."""
    previous, other = version_spans.alias(), version_spans.alias()
    previous_seen_at = sa.select(sa.func.max(other.c.first_seen_at)).where(
        build_same_series_condition(other), other.c.first_seen_at < version_spans.c.first_seen_at
    )
    is_previous = previous.c.first_seen_at == previous_seen_at.correlate(version_spans).scalar_subquery()
    query = (
        sa.select(*version_spans.c[SeriesKey._fields], *previous.c[Span._fields], *version_spans.c[Span._fields])
        .join_from(version_spans, previous, build_same_series_condition(previous) & is_previous)
        .where(version_spans.c.source_id == source_id, version_spans.c.first_seen_at.between(start, end))
    )
    return [build_transition(SeriesKey(*row[:3]), Span(*row[3:8]), Span(*row[8:])) for row in conn.execute(query)]


def build_same_series_condition(alias: sa.FromClause) -> sa.ColumnElement[bool]:
    return sa.and_(*(alias.c[name] == version_spans.c[name] for name in _SERIES_COLUMNS))


def load_texts(conn: sa.Connection, source_id: int, digests: Collection[str]) -> dict[str, str]:
    query = sa.select(*file_texts.c["digest", "text"]).filter_by(source_id=source_id)
    return {row.digest: row.text for row in conn.execute(query.where(file_texts.c.digest.in_(digests)))}


def store_file_versions(conn: sa.Connection, source_id: int, facts: FactIndex) -> bool:
    """Returns whether a series has a new value. The source's source_code option must be enabled."""
    observations: list[Observation] = []
    text_rows = {}
    code_facts: list[f.SourceCode | f.ModuleCode] = [*facts[f.SourceCode], *facts[f.ModuleCode]]
    for fact in code_facts:
        # Line endings are normalized, because a diff does not show them.
        text = "\n".join(fact.text.splitlines())
        digest = hashlib.sha256(text.encode()).hexdigest()[:32]
        text_rows[digest] = {"source_id": source_id, "digest": digest, "text": text}
        observations.append((SeriesKey("file", fact.fileloc), _build_span(fact, digest)))
    for imports in facts[f.LocalImports]:
        value = _encode_json({"filelocs": sorted(set(imports.filelocs)), "is_complete": imports.is_complete})
        observations.append((SeriesKey("imports", imports.fileloc), _build_span(imports, value)))
    upsert_rows(conn, file_texts, list(text_rows.values()), update_columns=())
    return _store_observations(conn, source_id, observations)


def store_versions(conn: sa.Connection, source_id: int, method: f.IngestionMethod, facts: FactIndex) -> bool:
    """Stores all versions except those of files. Returns whether a series has a new value."""
    return _store_observations(conn, source_id, _iter_observations(method, facts))


def delete_file_versions(conn: sa.Connection, source_id: int) -> None:
    conn.execute(file_texts.delete().filter_by(source_id=source_id))
    statement = version_spans.delete().filter_by(source_id=source_id)
    conn.execute(statement.where(version_spans.c.kind.in_(["file", "imports"])))


def _iter_observations(method: str, facts: FactIndex) -> Iterator[Observation]:
    for heartbeat in facts[f.Heartbeat]:
        time = heartbeat.observed_at
        if heartbeat.airflow_version:
            yield SeriesKey("airflow", "", method), Span(time, time, heartbeat.airflow_version)
        if heartbeat.providers is not msgspec.UNSET:
            value = _encode_json({package.name: package.version for package in heartbeat.providers})
            yield SeriesKey("providers", "", method), Span(time, time, value)
    for fact in facts[f.DagVersion]:
        if fact.airflow_version:
            yield SeriesKey("airflow", "", method), _build_span(fact, fact.airflow_version)
        if fact.number:
            yield SeriesKey("dag_version", fact.dag_id, method), _build_span(fact, str(fact.number))
        if fact.bundle_version:
            yield SeriesKey("bundle_version", fact.dag_id, method), _build_span(fact, fact.bundle_version)


def _build_span(fact: f.VersionFact, value: str) -> Span:
    return Span(fact.observed_at, fact.observed_at, value, fact.modified_at, fact.unchanged_at)


def _encode_json(value: Mapping[str, object]) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _store_observations(conn: sa.Connection, source_id: int, observations: Iterable[Observation]) -> bool:
    new_spans = defaultdict[SeriesKey, list[Span]](list)
    for key, span in observations:
        # The database replaces NUL, so the value would never equal the stored one.
        new_spans[key].append(span._replace(value=span.value.replace("\0", "\ufffd")))
    if not new_spans:
        return False
    times = [span.first_seen_at for spans in new_spans.values() for span in spans]
    deleted_rows, changed_rows, has_new_value = [], [], False
    for key, stored_spans in load_spans(conn, source_id, new_spans, min(times), max(times)).items():
        spans, key_values = merge_spans([*stored_spans, *new_spans[key]]), {"source_id": source_id, **key._asdict()}
        deleted_times = _get_start_times(stored_spans) - _get_start_times(spans)
        deleted_rows += [key_values | {"first_seen_at": time} for time in deleted_times]
        changed_rows += [key_values | span._asdict() for span in set(spans).difference(stored_spans)]
        has_new_value |= len(spans) > 1 and _get_start_times(spans) != _get_start_times(stored_spans)
    if deleted_rows:
        conn.execute(_DELETE_SPAN, deleted_rows)
    upsert_rows(conn, version_spans, changed_rows)
    return has_new_value


def _get_start_times(spans: Sequence[Span]) -> set[datetime]:
    return {span.first_seen_at for span in spans}
