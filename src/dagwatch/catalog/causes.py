"""Lists the causes of failed tries from their rollups, and finds failed tries by text."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache
from heapq import nlargest
from operator import attrgetter

import sqlalchemy as sa
from pydantic import BaseModel, Field

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.sources import get_source
from dagwatch.db.bulk import Query, Row, in_list, select_batch
from dagwatch.db.pagination import INVALID_CURSOR_MESSAGE, Page
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.failed_tries import dag_causes, failed_tasks, failed_tries, source_causes
from dagwatch.db.tables.sources import sources
from dagwatch.db.text_search import Filters, search_rows
from dagwatch.domain.diagnosis.model import Category
from dagwatch.domain.errors import DagwatchError, NotFoundError
from dagwatch.domain.failed_tries import get_failed_at

TREND_DAYS = 30
MAX_LISTED_DAGS = 3
MAX_DETAIL_DAGS = 100
# A search lists the causes of this many of the newest matching tries, and every cause whose latest message matches.
SAMPLE_TRY_COUNT = 100

_MAX_DAG_LOOKUPS = 100
# In the order of their selectivity.
_FILTER_NAMES = ("cause_key", "dag_pk", "task_id", "is_latest_in_dag", "is_latest_in_source", "category", "source_id")


class CauseFilter(BaseModel):
    q: str = Field(default="", max_length=10_000, description="A substring of the cause, in any case")
    source: str | None = None
    dag_id: str | None = None
    category: Category | None = None


class FailedTryFilter(CauseFilter):
    task_id: str | None = None
    cause_key: str | None = None


class CauseDag(BaseModel):
    source: str
    dag_id: str
    try_count: int


class DailyCount(BaseModel):
    day: date
    try_count: int


class Cause(BaseModel):
    cause_key: str
    cause: str = Field(description="The latest message, or with `q` the latest that matches")
    category: Category
    try_count: int
    first_seen_at: datetime
    last_seen_at: datetime
    trend: list[DailyCount] = Field(description="The last 30 days in UTC, oldest first")
    dag_count: int
    dags: list[CauseDag] = Field(description="The DAGs with the most failed tries")


@dataclass(frozen=True)
class _Selection:
    """The DAGs or the source that a filter and an access scope select. None selects all."""

    source_id: int | None = None
    dag_pks: list[int] | None = None

    @property
    def rollups(self) -> sa.Table:
        return source_causes if self.dag_pks is None else dag_causes

    def build_filters(self) -> Filters:
        if self.dag_pks is not None:
            return {"dag_pk": self.dag_pks[0] if len(self.dag_pks) == 1 else self.dag_pks}
        return {} if self.source_id is None else {"source_id": self.source_id}

    def build_condition(self, rollups: sa.Table) -> sa.ColumnElement[bool]:
        if self.dag_pks is not None:
            # Most causes have few DAGs. "+ 0" makes the planner read those instead of looking up each of many DAGs.
            dag_pk = rollups.c.dag_pk + 0 if len(self.dag_pks) > _MAX_DAG_LOOKUPS else rollups.c.dag_pk
            return dag_pk.in_(self.dag_pks)
        return sa.true() if self.source_id is None else rollups.c.source_id == self.source_id


def find_failed_tries(
    conn: sa.Connection, scope: AccessScope, filters: FailedTryFilter, cursor: str | None, limit: int
) -> Page[int]:
    """Returns ids of `failed_tries`, newest first."""
    selection = _resolve_selection(conn, scope, filters)
    values = filters.model_dump(include={"cause_key", "task_id", "category"})
    return _build_page(_search_tries(conn, selection, filters.q, values, _parse_cursor(cursor), limit + 1), limit)


def list_causes(
    conn: sa.Connection, scope: AccessScope, filters: CauseFilter, now: datetime, cursor: str | None, limit: int
) -> Page[Cause]:
    """Lists causes by their latest try, newest first."""
    selection, before_id = _resolve_selection(conn, scope, filters), _parse_cursor(cursor)
    values = filters.model_dump(include={"category"})
    rollups, is_selected = selection.rollups, selection.build_condition(selection.rollups)
    # The messages of one cause differ in their ids, so an earlier one can match although the latest does not.
    ids = _search_tries(conn, selection, filters.q, values, None, SAMPLE_TRY_COUNT) if filters.q else []
    if not filters.q or len(ids) == SAMPLE_TRY_COUNT:
        values["is_latest_in_source" if selection.dag_pks is None else "is_latest_in_dag"] = True
        has_later_try = sa.exists().where(
            rollups.c.cause_key == failed_tries.c.cause_key, rollups.c.last_try_id > failed_tries.c.id, is_selected
        )
        is_latest = ~has_later_try.correlate(failed_tries)
        ids += _search_tries(conn, selection, filters.q, values, before_id, limit + 1, is_latest)
    messages = _load_messages(conn, ids)
    last_try_ids = {cause_key: message.id for cause_key, message in messages.items()}
    if filters.q:
        query = sa.select(rollups.c.cause_key, sa.func.max(rollups.c.last_try_id)).group_by(rollups.c.cause_key)
        rows = conn.execute(query.where(in_list(rollups.c.cause_key), is_selected), {"ids": list(messages)})
        last_try_ids = {row[0]: row[1] for row in rows}
    latest_messages = {
        try_id: messages[cause_key]
        for cause_key, try_id in last_try_ids.items()
        if before_id is None or try_id < before_id
    }
    page = _build_page(sorted(latest_messages, reverse=True), limit)
    page_messages = [latest_messages[try_id] for try_id in page.items]
    return Page(items=_describe_causes(conn, selection, page_messages, now, MAX_LISTED_DAGS), next=page.next)


def get_cause(conn: sa.Connection, scope: AccessScope, cause_key: str, now: datetime) -> Cause:
    selection = _resolve_selection(conn, scope, CauseFilter())
    query = sa.select(sa.func.max(selection.rollups.c.last_try_id)).filter_by(cause_key=cause_key)
    last_try_id = conn.scalar(query.where(selection.build_condition(selection.rollups)))
    messages = list(_load_messages(conn, [last_try_id] if last_try_id else []).values())
    if not (causes := _describe_causes(conn, selection, messages, now, MAX_DETAIL_DAGS)):
        raise NotFoundError(f"No failed try has cause_key={cause_key!r}. Its tries may have been pruned.")
    return causes[0]


def list_failed_dag_ids(conn: sa.Connection, scope: AccessScope, source: str | None) -> Sequence[str]:
    has_failed = sa.select(failed_tasks.c.dag_pk).where(failed_tasks.c.dag_pk == dags.c.id).limit(1).scalar_subquery()
    query = sa.select(dags.c.dag_id).where(scope.includes_dag(dags.c.id), has_failed.is_not(None))
    if source:
        query = query.where(dags.c.source_id == get_source(conn, source).id)
    return conn.scalars(query.distinct().order_by(dags.c.dag_id)).all()


def load_dag_names(conn: sa.Connection, dag_pks: Collection[int]) -> dict[int, dict[str, str]]:
    """Returns the `source` and `dag_id` of each of `dag_pks` that still exists."""
    query = sa.select(dags.c.id, sources.c.name, dags.c.dag_id).join_from(dags, sources).where(in_list(dags.c.id))
    return {row.id: {"source": row.name, "dag_id": row.dag_id} for row in conn.execute(query, {"ids": list(dag_pks)})}


def _resolve_selection(conn: sa.Connection, scope: AccessScope, filters: CauseFilter) -> _Selection:
    source_id = get_source(conn, filters.source).id if filters.source else None
    if not filters.dag_id and not scope.is_restricted:
        return _Selection(source_id)
    source_ids = sa.select(sources.c.id) if source_id is None else [source_id]
    query = sa.select(dags.c.id).where(dags.c.source_id.in_(source_ids), scope.includes_dag(dags.c.id))
    if filters.dag_id:
        query = query.where(dags.c.dag_id == filters.dag_id)
    return _Selection(source_id, list(conn.scalars(query)))


def _search_tries(
    conn: sa.Connection,
    selection: _Selection,
    text: str,
    values: Filters,
    before_id: int | None,
    limit: int,
    *conditions: sa.ColumnElement[bool],
) -> list[int]:
    values = {**values, **selection.build_filters()}
    filters = {name: values[name] for name in _FILTER_NAMES if values.get(name) not in (None, "")}
    return search_rows(conn, failed_tries, text, filters, before_id, limit, conditions)


def _load_messages(conn: sa.Connection, ids: list[int]) -> dict[str, Row]:
    """Returns the newest of the tries `ids` for each cause_key."""
    query = sa.select(*failed_tries.c["id", "cause_key", "cause", "category"]).where(in_list(failed_tries.c.id))
    return {row.cause_key: row for row in conn.execute(query.order_by(failed_tries.c.id), {"ids": ids})}


def _parse_cursor(cursor: str | None) -> int | None:
    if cursor and not (cursor.isdecimal() and len(cursor) < 20 and int(cursor) < 2**63):
        raise DagwatchError(INVALID_CURSOR_MESSAGE)
    return int(cursor) if cursor else None


def _build_page(ids: list[int], limit: int) -> Page[int]:
    return Page(items=ids[:limit], next=str(ids[limit - 1]) if len(ids) > limit else None)


def _describe_causes(
    conn: sa.Connection, selection: _Selection, messages: Sequence[Row], now: datetime, dag_limit: int
) -> list[Cause]:
    """`messages` has one row of `failed_tries` for each cause."""
    cause_keys = [message.cause_key for message in messages]
    table = selection.rollups
    query = sa.select(table).where(in_list(table.c.cause_key), selection.build_condition(table))
    rollups_by_cause = defaultdict(list)
    for rollup in conn.execute(query, {"ids": cause_keys}):
        rollups_by_cause[rollup.cause_key].append(rollup)
    if selection.dag_pks is None:
        parameters = {} if selection.source_id is None else {"source_id": selection.source_id}
        dag_query = _build_top_dags_query(dag_limit, *parameters)
        top_rollups = select_batch(conn, dag_query, [parameters | {"cause_key": key} for key in cause_keys])
    else:
        get_rank = attrgetter("try_count", "last_try_id")
        top_rollups = [nlargest(dag_limit, rollups_by_cause[key], key=get_rank) for key in cause_keys]
    names = load_dag_names(conn, {rollup.dag_pk for rollups in top_rollups for rollup in rollups})
    top_dags = [
        [CauseDag(**names[rollup.dag_pk], try_count=rollup.try_count) for rollup in rollups if rollup.dag_pk in names]
        for rollups in top_rollups
    ]
    days = [now.astimezone(UTC).date() - timedelta(days=age) for age in reversed(range(TREND_DAYS))]
    return [
        _build_cause(message, rollups, cause_dags, days)
        for message, cause_dags in zip(messages, top_dags, strict=True)
        # A cause may have been pruned since its message was read.
        if (rollups := rollups_by_cause[message.cause_key])
    ]


@cache
def _build_top_dags_query(limit: int, *column_names: str) -> Query:
    conditions = (dag_causes.c[name] == sa.bindparam(name) for name in ("cause_key", *column_names))
    query = sa.select(*dag_causes.c["dag_pk", "try_count"]).where(*conditions)
    return query.order_by(dag_causes.c.try_count.desc(), dag_causes.c.last_try_id.desc()).limit(limit)


def _build_cause(message: Row, rollups: Sequence[Row], top_dags: list[CauseDag], days: Sequence[date]) -> Cause:
    counts = [rollup.daily_counts for rollup in rollups]
    trend = {day: sum(daily_counts.get(day, 0) for daily_counts in counts) for day in map(date.isoformat, days)}
    return Cause(
        cause_key=message.cause_key,
        cause=message.cause,
        category=message.category,
        try_count=sum(rollup.try_count for rollup in rollups),
        first_seen_at=get_failed_at(min(rollup.first_try_id for rollup in rollups)),
        last_seen_at=get_failed_at(max(rollup.last_try_id for rollup in rollups)),
        trend=[DailyCount(day=day, try_count=count) for day, count in zip(days, trend.values(), strict=True)],
        dag_count=sum(rollup._mapping.get("dag_count", 1) for rollup in rollups),
        dags=top_dags,
    )
