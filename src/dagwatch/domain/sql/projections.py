"""Reduces a sqlglot syntax tree to its sources and projections, which are small enough to cache."""

from collections.abc import Iterator

from sqlglot import exp

from dagwatch.domain.sql.names import find_cte, get_table_name
from dagwatch.domain.sql.operations import ColumnMapping, Projection, Query, QuerySource, StarProjection, TableName


def get_column_names(column_list: exp.Expr) -> tuple[str, ...]:
    column_types = exp.Identifier | exp.ColumnDef | exp.Column
    return tuple(item.name.lower() for item in column_list.expressions if isinstance(item, column_types))


def iter_source_tables(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yields the row sources of a SELECT, UPDATE, DELETE or MERGE, in order."""
    using = node.args.get("using") or []
    from_clause = node.args.get("from_")
    pending = [
        *([] if isinstance(node, exp.Select) else [node.this]),
        from_clause and from_clause.this,
        *(using if isinstance(using, list) else [using]),
        *(join.this for join in node.args.get("joins") or []),
        *(node.args.get("laterals") or []),
    ]
    while pending:
        if not isinstance(item := pending.pop(0), exp.Expr):
            continue
        joined_tables = [join.this for join in item.args.get("joins") or []]
        if isinstance(item, exp.Subquery) and not item.alias and not isinstance(item.unnest(), exp.Query):
            joined_tables.insert(0, item.this)
        else:
            yield item
        pending[:0] = joined_tables


class ProjectionBuilder:
    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        self._cte_cache: dict[int, Query | None] = {}

    def build_query(self, node: exp.Expr) -> Query:
        node = node.unnest()
        if isinstance(node, exp.SetOperation):
            branches = []
            while isinstance(node, exp.SetOperation):
                if node.args.get("by_name"):
                    return _UNTRACEABLE_QUERY
                # The right side of EXCEPT only filters.
                if not isinstance(node, exp.Except):
                    branches.append(self.build_query(node.expression))
                node = node.this
            return Query(union_branches=(self.build_query(node), *reversed(branches)))
        if not isinstance(node, exp.Select):
            return _UNTRACEABLE_QUERY
        return Query(self._build_sources(node), tuple(map(self._build_select_item, node.expressions)))

    def build_column_mappings(
        self, node: exp.Expr, target: exp.Expr, target_columns: tuple[str, ...]
    ) -> Iterator[ColumnMapping]:
        if isinstance(node, exp.Insert):
            if isinstance(node.expression, exp.Query):
                yield ColumnMapping(self.build_query(node.expression), target_columns, bool(node.args.get("by_name")))
            return
        sources = self._build_sources(node)
        non_target_sources = tuple(source for source in sources if source.alias != target.alias_or_name.lower())
        when_clauses = node.args.get("whens")
        for action in [when.args["then"] for when in when_clauses.expressions] if when_clauses else [node]:
            if not isinstance(action, exp.Insert | exp.Update):
                continue
            if any(isinstance(item, exp.Star) for item in action.iter_expressions()) or action.name.upper() == "ROW":
                yield ColumnMapping(Query(non_target_sources, (StarProjection(""),)), by_name=True)
            elif isinstance(action, exp.Update):
                yield ColumnMapping(Query(sources, tuple(self._build_assignments(action, target))), by_name=True)
            elif isinstance(action.expression, exp.Tuple):
                projections = tuple(map(self._build_select_item, action.expression.expressions))
                yield ColumnMapping(
                    Query(non_target_sources, projections), get_column_names(action.this) if action.this else ()
                )

    def _build_assignments(self, update: exp.Update, target: exp.Expr) -> Iterator[Projection]:
        for assignment in update.expressions:
            column, value = assignment.this, assignment.expression
            if isinstance(column, exp.Column) and column.table.lower() in ("", target.alias_or_name.lower()):
                yield self._build_projection(column.name, value)
            elif isinstance(column, exp.Tuple) and isinstance(value, exp.Tuple):
                yield from map(self._build_projection, get_column_names(column), value.expressions, strict=False)

    def _build_sources(self, node: exp.Expr) -> tuple[QuerySource, ...]:
        return tuple(map(self._build_source, iter_source_tables(node)))

    def _build_source(self, source_node: exp.Expr) -> QuerySource:
        column_aliases = source_node.alias_column_names
        relation: TableName | Query | None = None
        if source_node.args.get("pivots"):
            pass
        elif isinstance(source_node, exp.Table) and (cte := find_cte(source_node, self._dialect)):
            if id(cte) not in self._cte_cache:
                self._cte_cache[id(cte)] = None  # Terminates the self-reference of a recursive CTE.
                self._cte_cache[id(cte)] = self.build_query(cte.this)
            relation, column_aliases = self._cte_cache[id(cte)], column_aliases or cte.alias_column_names
        elif isinstance(source_node, exp.Table):
            relation = get_table_name(source_node, self._dialect)
        elif isinstance(source_node.this, exp.Query):
            relation = self.build_query(source_node.this)
        using_columns = (
            source_node.parent.args.get("using") if isinstance(source_node.parent, exp.Join) else None
        ) or []
        return QuerySource(
            source_node.alias_or_name.lower(),
            relation,
            tuple(name.lower() for name in column_aliases),
            tuple(column.name.lower() for column in using_columns),
        )

    def _build_select_item(self, item: exp.Expr) -> Projection | StarProjection:
        star = item.this if isinstance(item, exp.Column) else item
        if not isinstance(star, exp.Star):
            return self._build_projection(item.output_name, item)
        if star.args.get("rename") or star.args.get("ilike"):
            return StarProjection("?")
        return StarProjection(
            item.table.lower() if isinstance(item, exp.Column) else "",
            frozenset(column.name.lower() for column in star.args.get("except_") or []),
            tuple(self._build_projection(alias.alias, alias) for alias in star.args.get("replace") or []),
        )

    def _build_projection(self, name: str, value: exp.Expr) -> Projection:
        columns, subqueries = [], []
        for node in value.dfs(prune=lambda node: isinstance(node, exp.Query | exp.Exists)):
            if isinstance(node, exp.Query):
                subqueries.append(self.build_query(node))
            elif isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
                columns.append((node.table.lower(), node.name.lower()))
        return Projection(name.lower(), tuple(columns), tuple(subqueries))


_UNTRACEABLE_QUERY = Query((QuerySource("", None),), (StarProjection(""),))
