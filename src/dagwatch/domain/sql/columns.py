"""Traces a query's projections to table columns. A column whose source table is ambiguous is omitted."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from time import thread_time

from dagwatch.domain.sql.operations import Projection, Query, QuerySource, StarProjection, TableName

# Nested `SELECT *, *` doubles the column count at each level.
MAX_COLUMNS = 5000


@dataclass
class ColumnSet[Table: Hashable]:
    named_columns: list[tuple[str, frozenset[tuple[Table, str]]]] = field(default_factory=list)
    # Tables that contribute further columns with unknown names. None represents an untraceable source.
    wildcard_tables: set[Table | None] = field(default_factory=set)

    def find_origins(self, name: str) -> frozenset[tuple[Table, str]] | None:
        matches = [origins for column, origins in self.named_columns if column == name]
        return frozenset().union(*matches) if matches else None


type _Scope[Table: Hashable] = Sequence[tuple[QuerySource, ColumnSet[Table]]]


class ColumnTracer[Table: Hashable]:
    def __init__(self, resolve_table: Callable[[TableName], tuple[Table, Sequence[str]]], deadline: float) -> None:
        """`trace_query` raises TimeoutError once the thread's CPU time exceeds `deadline`."""
        self._deadline = deadline
        self._resolve_table = resolve_table
        self._query_cache: dict[Query, ColumnSet[Table]] = {}

    def trace_query(self, query: Query, outer_scopes: Sequence[_Scope[Table]] = ()) -> ColumnSet[Table]:
        if query not in self._query_cache:
            columns = (
                self._trace_union(query, outer_scopes)
                if query.union_branches
                else self._trace_select(query, outer_scopes)
            )
            self._query_cache[query] = (
                columns if len(columns.named_columns) <= MAX_COLUMNS else ColumnSet(wildcard_tables={None})
            )
        return self._query_cache[query]

    def _check_deadline(self) -> None:
        if thread_time() > self._deadline:
            raise TimeoutError

    def _trace_union(self, query: Query, outer_scopes: Sequence[_Scope[Table]]) -> ColumnSet[Table]:
        first_branch, *branches = (self.trace_query(branch, outer_scopes) for branch in query.union_branches)
        if first_branch.wildcard_tables:
            return ColumnSet(wildcard_tables={None})
        branches = [
            branch
            for branch in branches
            if not branch.wildcard_tables and len(branch.named_columns) == len(first_branch.named_columns)
        ]
        return ColumnSet(
            [
                (name, origins.union(*(branch.named_columns[index][1] for branch in branches)))
                for index, (name, origins) in enumerate(first_branch.named_columns)
            ]
        )

    def _trace_select(self, query: Query, outer_scopes: Sequence[_Scope[Table]]) -> ColumnSet[Table]:
        scope: list[tuple[QuerySource, ColumnSet[Table]]] = []
        for source in query.sources:
            scope.append((source, self._trace_source(source, [scope, *outer_scopes])))
        result: ColumnSet[Table] = ColumnSet()
        for projection in query.projections:
            if isinstance(projection, Projection):
                result.named_columns.append(
                    (projection.name, self._trace_projection(projection, [scope, *outer_scopes], result))
                )
                continue
            self._check_deadline()
            star_columns = _expand_star(projection, scope)
            replacements = {
                replacement.name: self._trace_projection(replacement, [scope, *outer_scopes], result)
                for replacement in projection.replacements
            }
            result.named_columns += [
                (name, replacements.pop(name, origins))
                for name, origins in star_columns.named_columns
                if name not in projection.excluded_columns
            ]
            result.named_columns += replacements.items()
            result.wildcard_tables |= star_columns.wildcard_tables
        return result

    def _trace_source(self, source: QuerySource, outer_scopes: Sequence[_Scope[Table]]) -> ColumnSet[Table]:
        columns: ColumnSet[Table]
        if isinstance(source.relation, Query):
            columns = self.trace_query(source.relation, outer_scopes)
        elif source.relation is None:
            columns = ColumnSet(wildcard_tables={None})
        else:
            table, column_names = self._resolve_table(source.relation)
            columns = ColumnSet(
                [(name, frozenset({(table, name)})) for name in column_names], set() if column_names else {table}
            )
        if not source.column_aliases:
            return columns
        if columns.wildcard_tables:
            return ColumnSet([(name, frozenset()) for name in source.column_aliases])
        aliased_columns = [
            (name, origins) for name, (_, origins) in zip(source.column_aliases, columns.named_columns, strict=False)
        ]
        return ColumnSet(aliased_columns + columns.named_columns[len(aliased_columns) :])

    def _trace_projection(
        self, projection: Projection, scopes: Sequence[_Scope[Table]], preceding_columns: ColumnSet[Table]
    ) -> frozenset[tuple[Table, str]]:
        origins = []
        for alias, name in projection.columns:
            self._check_deadline()
            origins.append(_resolve_column(alias, name, scopes, preceding_columns))
        origins += [
            subquery_origins
            for query in projection.subqueries
            for _, subquery_origins in self.trace_query(query, scopes).named_columns
        ]
        return frozenset().union(*origins)


def _resolve_column[Table: Hashable](
    alias: str, name: str, scopes: Sequence[_Scope[Table]], preceding_columns: ColumnSet[Table]
) -> frozenset[tuple[Table, str]]:
    for scope in scopes:
        candidates = [columns for source, columns in scope if alias in ("", source.alias)]
        matches = [origins for columns in candidates if (origins := columns.find_origins(name)) is not None]
        if matches:
            return frozenset().union(*matches)
        # Several dialects let a select item reference the alias of a preceding item.
        if not alias and (origins := preceding_columns.find_origins(name)) is not None:
            return origins
        if tables := {table for columns in candidates for table in columns.wildcard_tables}:
            table = tables.pop()
            return frozenset() if tables or table is None else frozenset({(table, name)})
    return frozenset()


def _expand_star[Table: Hashable](star: StarProjection, scope: _Scope[Table]) -> ColumnSet[Table]:
    matching_sources = [(source, columns) for source, columns in scope if star.table_alias in ("", source.alias)]
    result: ColumnSet[Table] = ColumnSet(wildcard_tables=set() if matching_sources else {None})
    for source, columns in matching_sources:
        # JOIN ... USING outputs each join column once, before all other columns.
        using_columns = () if star.table_alias else source.using_columns
        combined = ColumnSet(result.named_columns + columns.named_columns)
        result.named_columns = [(name, combined.find_origins(name) or frozenset()) for name in using_columns]
        result.named_columns += [column for column in combined.named_columns if column[0] not in using_columns]
        result.wildcard_tables |= columns.wildcard_tables
    return result
