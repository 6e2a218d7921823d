"""Imports a warehouse's query history in batches. Importing the same query again has no effect."""

from array import array
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import blake2b
from operator import itemgetter

import sqlalchemy as sa

from dagwatch.db.bulk import in_list
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.query_history import COUNTER_COLUMNS, seen_queries, unmatched_tags, warehouses
from dagwatch.domain.clock_skew import NO_OFFSET, infer_offsets
from dagwatch.domain.errors import NotFoundError
from dagwatch.domain.masking import mask_name
from dagwatch.domain.sql.query_tags import QueryTag, TaskReference, find_tag
from dagwatch.domain.sql.redaction import normalize_sql
from dagwatch.domain.sql.session_analysis import Statement
from dagwatch.domain.warehouses import HistoryRow
from dagwatch.ingestion.query_history.executions import prepare_executions, store_executions
from dagwatch.lineage.details import fetch_rows_by_ids
from dagwatch.query_history.attribution import CatalogTask, Script, ScriptLineage, SqlAnalyzer, TaskExecution
from dagwatch.query_history.tag_matching import TagMatcher
from dagwatch.query_history.warehouses import QueryCounts, Warehouse

BATCH_SIZE = 50_000
# The buffer is flushed early when its distinct statements exceed this many characters.
MAX_BUFFERED_CHARS = 50_000_000
PERIOD_S = 300
MAX_UNMATCHED_TAGS = 1000

# A re-imported query can reach a later stage: its task may now be in the catalog, or its tables may now be reported.
READ, TAGGED, MATCHED, REPORTED = range(4)
_STAGE_MASK = 3

# The period in which a query started, and the digest of its id with its stage in the two lowest bits.
_QueryMarker = tuple[int, int]


@dataclass(slots=True)
class _TryQueries:
    """The queries of one try. They are analyzed together, to resolve temporary tables and renames."""

    task: CatalogTask
    tag: QueryTag
    connection_indexes: dict[str | None, int] = field(default_factory=dict)
    queries: list[tuple[datetime, Statement, _QueryMarker]] = field(default_factory=list)

    @property
    def last_started_at(self) -> datetime:
        """Requires `queries` to be sorted."""
        return self.queries[-1][0]


type _AnalyzedTry = tuple[_TryQueries, ScriptLineage]


def import_history_rows(db: Database, warehouse: Warehouse, rows: Iterable[HistoryRow], now: datetime) -> QueryCounts:
    """Returns the counts of newly imported queries."""
    importer = _HistoryImporter(db, warehouse, now)
    for row in rows:
        importer.add_row(row)
    importer.flush_buffer(retain_count=0)
    return QueryCounts(**{name: importer.totals[name] for name in COUNTER_COLUMNS})


class _HistoryImporter:
    def __init__(self, db: Database, warehouse: Warehouse, now: datetime) -> None:
        self.db, self.warehouse, self.now = db, warehouse, now
        self.dialect = warehouse.settings.sql_dialect
        with db.read() as conn:
            self.matcher = TagMatcher(conn, warehouse.settings.source)
        self.analyzer = SqlAnalyzer()
        self.totals: Counter[str] = Counter()
        self.tries: OrderedDict[Hashable, _TryQueries] = OrderedDict()
        self.unattributed_markers: list[_QueryMarker] = []
        self.unmatched_references: dict[TaskReference, datetime] = {}
        # Rows with the same normalized statement share one Statement object.
        self.interned_statements: dict[Statement, Statement] = {}
        self.buffered_count = self.buffered_chars = 0

    def add_row(self, row: HistoryRow) -> None:
        if (
            self.buffered_count + len(self.unattributed_markers) >= BATCH_SIZE * 3 // 2
            or self.buffered_chars > MAX_BUFFERED_CHARS
        ):
            self.flush_buffer(retain_count=0 if self.buffered_chars > MAX_BUFFERED_CHARS else BATCH_SIZE // 2)
        period = int(row.started_at.timestamp()) // PERIOD_S
        digest = int.from_bytes(blake2b(row.id.encode(errors="replace"), digest_size=8).digest()) & ~_STAGE_MASK
        tag = find_tag(row.tag, ())
        if not tag and "dag" not in row.sql.lower():
            self.unattributed_markers.append((period, digest | READ))
            return
        normalized_sql, comments = normalize_sql(row.sql, self.dialect)
        tag = tag or find_tag(None, comments)
        tasks = self.matcher.tasks_by_reference.get(tag.task_reference, ()) if tag else ()
        if not tag or len(tasks) != 1:
            self.unattributed_markers.append((period, digest | (TAGGED if tag else READ)))
            if tag and (
                tag.task_reference in self.unmatched_references or len(self.unmatched_references) < MAX_UNMATCHED_TAGS
            ):
                self.unmatched_references[tag.task_reference] = max(
                    row.started_at, self.unmatched_references.get(tag.task_reference, row.started_at)
                )
            return
        key = tag if tag.run else (tag, row.session or period // 12)
        if (try_queries := self.tries.get(key)) is None:
            try_queries = self.tries[key] = _TryQueries(tasks[0], tag)
        else:
            self.tries.move_to_end(key)
        connection_index = try_queries.connection_indexes.setdefault(row.session, len(try_queries.connection_indexes))
        database = row.database or self.warehouse.settings.database
        statement = Statement(normalized_sql, database, row.schema, connection_index, row.reads, row.writes)
        if (interned_statement := self.interned_statements.setdefault(statement, statement)) is statement:
            self.buffered_chars += len(normalized_sql) + 200
        stage = REPORTED if row.reads or row.writes else MATCHED
        try_queries.queries.append((row.started_at, interned_statement, (period, digest | stage)))
        self.buffered_count += 1

    def flush_buffer(self, retain_count: int) -> None:
        """Stores the least recently active tries, until at most `retain_count` queries remain buffered."""
        analyzed_tries: list[_AnalyzedTry] = []
        namespace = self.warehouse.settings.dataset_namespace
        with self.db.read() as conn:
            while self.buffered_count > retain_count:
                _, try_queries = self.tries.popitem(last=False)
                self.buffered_count -= len(try_queries.queries)
                try_queries.queries.sort(key=itemgetter(0))
                statements: list[Statement] = []
                for _, statement, _ in try_queries.queries:
                    if not statements or statement is not statements[-1]:
                        statements.append(statement)
                lineage = self.analyzer.analyze_script(conn, Script(namespace, self.dialect, tuple(statements)))
                analyzed_tries.append((try_queries, lineage))
            new_tries = self._select_new_tries(conn, analyzed_tries)
            offsets = infer_offsets((try_queries.last_started_at for try_queries, _ in new_tries), self.now)
            executions = [self._build_execution(conn, *analyzed_try, offsets) for analyzed_try in new_tries]
            prepared = prepare_executions(conn, executions, "query_tag")
        with self.db.write() as conn:
            acquire_lock(conn, Lock.WAREHOUSE, self.warehouse.id)
            self._count_new_queries(conn, analyzed_tries)
            store_executions(conn, prepared, self.now, self.warehouse.id)
            self._update_unmatched_tags(conn, {try_queries.tag.task_reference for try_queries, _ in new_tries})
        self.unattributed_markers, self.unmatched_references = [], {}
        if not self.buffered_count:
            self.interned_statements, self.buffered_chars = {}, 0

    def _select_new_tries(self, conn: sa.Connection, analyzed_tries: list[_AnalyzedTry]) -> list[_AnalyzedTry]:
        """Returns the latest try of each task and script. A concurrent import may store the same facts again."""
        seen_stages = _SeenQueries(conn, self.warehouse.id, _collect_periods(analyzed_tries))
        latest_tries: dict[tuple[CatalogTask, int], _AnalyzedTry] = {}
        for try_queries, lineage in analyzed_tries:
            # A try without new queries is skipped, because the start of the read window may have truncated it.
            if any(seen_stages.is_new(marker) for _, _, marker in try_queries.queries):
                key = (try_queries.task, id(lineage))
                if key not in latest_tries or try_queries.last_started_at > latest_tries[key][0].last_started_at:
                    latest_tries[key] = (try_queries, lineage)
        return list(latest_tries.values())

    def _build_execution(
        self,
        conn: sa.Connection,
        try_queries: _TryQueries,
        lineage: ScriptLineage,
        clock_offsets: dict[datetime, timedelta],
    ) -> TaskExecution:
        task, started_at = try_queries.task, try_queries.last_started_at
        started_at -= clock_offsets.get(started_at, NO_OFFSET)
        run_id = self.matcher.resolve_run_id(conn, task, try_queries.tag, started_at)
        return TaskExecution(task, run_id, min(started_at, self.now), lineage)

    def _count_new_queries(self, conn: sa.Connection, analyzed_tries: list[_AnalyzedTry]) -> None:
        periods = _collect_periods(analyzed_tries).union(period for period, _ in self.unattributed_markers)
        seen_stages = _SeenQueries(conn, self.warehouse.id, periods)
        for marker in self.unattributed_markers:
            seen_stages.advance_stage(marker)
        for try_queries, lineage in analyzed_tries:
            for _, statement, marker in try_queries.queries:
                seen_stages.advance_stage(marker, statement in lineage.unparsed_statements)
        new_counts = {name: warehouses.c[name] + seen_stages.counts[name] for name in COUNTER_COLUMNS}
        if not conn.execute(
            warehouses.update().where(warehouses.c.id == self.warehouse.id).values(new_counts)
        ).rowcount:
            raise NotFoundError(f"The warehouse {self.warehouse.name!r} has been removed.")
        self.totals += seen_stages.counts
        seen_stages.save_stages(conn, self.now)

    def _update_unmatched_tags(self, conn: sa.Connection, matched_references: set[TaskReference]) -> None:
        warehouse_filter = unmatched_tags.c.warehouse_id == self.warehouse.id
        stored_tags = set(conn.scalars(sa.select(unmatched_tags.c.tag).where(warehouse_filter)))
        if resolved_tags := stored_tags.intersection(map(_format_tag, matched_references)):
            conn.execute(unmatched_tags.delete().where(warehouse_filter, unmatched_tags.c.tag.in_(resolved_tags)))
        rows = {
            _format_tag(reference): {
                "candidates": self.matcher.list_candidates(reference),
                "last_seen_at": min(started_at, self.now),
                "stored_at": self.now,
            }
            for reference, started_at in self.unmatched_references.items()
            if _format_tag(reference) in stored_tags or len(stored_tags) < MAX_UNMATCHED_TAGS
        }
        upsert_rows(conn, unmatched_tags, [{"warehouse_id": self.warehouse.id, "tag": tag} | rows[tag] for tag in rows])


def _format_tag(reference: TaskReference) -> str:
    return mask_name(str(reference))[:500]


def _collect_periods(analyzed_tries: list[_AnalyzedTry]) -> set[int]:
    return {period for try_queries, _ in analyzed_tries for _, _, (period, _) in try_queries.queries}


class _SeenQueries:
    """The stage that each query in the given periods has reached."""

    def __init__(self, conn: sa.Connection, warehouse_id: int, periods: set[int]) -> None:
        self.counts: Counter[str] = Counter()
        self._warehouse_id = warehouse_id
        self._stages: dict[int, dict[int, int]] = {period: {} for period in periods}
        self._changed_periods: set[int] = set()
        query = sa.select(seen_queries).where(
            seen_queries.c.warehouse_id == warehouse_id, in_list(seen_queries.c.period)
        )
        for row in fetch_rows_by_ids(conn, query, periods):
            self._stages[row.period] = {
                digest & ~_STAGE_MASK: digest & _STAGE_MASK for digest in array("Q", row.digests)
            }

    def is_new(self, marker: _QueryMarker) -> bool:
        period, digest = marker
        return digest & _STAGE_MASK > self._stages[period].get(digest & ~_STAGE_MASK, -1)

    def advance_stage(self, marker: _QueryMarker, is_unparsed: bool = False) -> None:
        """Counts the query for each stage that it newly reached."""
        period, digest = marker
        stages, key, stage = self._stages[period], digest & ~_STAGE_MASK, digest & _STAGE_MASK
        previous_stage = stages.get(key, -1)
        if stage <= previous_stage:
            return
        stages[key] = stage
        self._changed_periods.add(period)
        for name in COUNTER_COLUMNS[previous_stage + 1 : min(stage, MATCHED) + 1]:
            self.counts[name] += 1
        if is_unparsed and previous_stage < MATCHED:
            self.counts["unparsed"] += 1

    def save_stages(self, conn: sa.Connection, now: datetime) -> None:
        rows = [
            {
                "warehouse_id": self._warehouse_id,
                "period": period,
                "stored_at": now,
                "digests": array("Q", map(sum, self._stages[period].items())).tobytes(),
            }
            for period in self._changed_periods
        ]
        upsert_rows(conn, seen_queries, rows)
