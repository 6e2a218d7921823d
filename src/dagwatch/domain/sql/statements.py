"""Extracts read and write operations from a statement's sqlglot syntax tree."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from sqlglot import exp

from dagwatch.domain.sql.names import SqlAnalysisError, check_table_count, find_cte, get_table_name
from dagwatch.domain.sql.operations import (
    ColumnMapping,
    Query,
    QuerySource,
    Read,
    SqlOperation,
    StarProjection,
    TableName,
    Write,
)
from dagwatch.domain.sql.projections import ProjectionBuilder, get_column_names, iter_source_tables

_DML_TYPES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_SUPPORTED_TYPES = (
    *_DML_TYPES,
    *(exp.Query, exp.Values, exp.Create, exp.Copy, exp.TruncateTable, exp.MultitableInserts, exp.Export, exp.Cache),
    exp.Pivot,
)
# Node types under which a table is referenced but not read.
_NON_READ_CONTEXTS = (
    exp.CopyParameter,
    exp.Reference,
    exp.Lock,
    exp.Into,
    exp.PartitionedOfProperty,
    exp.InheritsProperty,
    exp.ToTableProperty,
)
_TEMPORARY_PROPERTIES = (exp.TemporaryProperty, exp.VolatileProperty)


def extract_operations(tree: exp.Expr, dialect: str) -> list[SqlOperation]:
    if not isinstance(tree, _SUPPORTED_TYPES) or (isinstance(tree, exp.Create) and tree.kind not in ("TABLE", "VIEW")):
        raise SqlAnalysisError("Unsupported statement type")
    check_table_count(len(list(tree.find_all(exp.Table))))
    return _StatementAnalyzer(tree, dialect).build_operations()


@dataclass
class _StatementAnalyzer:
    tree: exp.Expr
    dialect: str
    target_node_ids: set[int] = field(default_factory=set)

    def build_operations(self) -> list[SqlOperation]:
        projection_builder = ProjectionBuilder(self.dialect)
        # PostgreSQL allows data-modifying CTEs.
        writers = [cte.this for cte in self.tree.find_all(exp.CTE) if isinstance(cte.this, _DML_TYPES)] + [self.tree]
        targets = [(writer, table) for writer in writers for table in self._iter_targets(writer)]
        self.target_node_ids.update(id(table) for _, table in targets)
        operations: list[SqlOperation] = [Read(self._find_read_tables([self.tree, *self.tree.find_all(exp.CTE)]))]
        for writer, table in targets:
            if name := get_table_name(table, self.dialect):
                operations.append(self._build_write(writer, table, name, projection_builder))
        return operations

    def _build_write(
        self, node: exp.Expr, table: exp.Expr, name: TableName, projection_builder: ProjectionBuilder
    ) -> Write:
        reads = self._find_read_tables([node])
        target_columns = get_column_names(table.parent) if isinstance(table.parent, exp.Schema) else ()
        if isinstance(node, _DML_TYPES):
            mappings = tuple(projection_builder.build_column_mappings(node, table, target_columns))
            return Write(name, reads, mappings, has_new_data=None if isinstance(node, exp.Delete) else True)
        if isinstance(node, exp.Query):
            into = table.parent or node
            mapping = ColumnMapping(projection_builder.build_query(node), by_name=True)
            return Write(name, reads, (mapping,), creates_table=True, is_temporary=bool(into.args.get("temporary")))
        if not isinstance(node, exp.Create | exp.Cache):
            return Write(name, reads, has_new_data=not isinstance(node, exp.TruncateTable))
        body = node.args.get("expression")
        copy_clause = node.args.get("clone") or node.find(exp.LikeProperty)
        column_mappings: tuple[ColumnMapping, ...] = ()
        if isinstance(body, exp.Query):
            column_mappings = (ColumnMapping(projection_builder.build_query(body), target_columns, by_name=True),)
        elif reads and (copy_clause or body):
            column_mappings = (ColumnMapping(Query((QuerySource("", reads[0]),), (StarProjection(""),)), by_name=True),)
        is_temporary = isinstance(node, exp.Cache) or node.find(*_TEMPORARY_PROPERTIES) is not None
        has_data = bool(body or node.args.get("clone") or node.find(exp.ExternalProperty, exp.LocationProperty))
        declared_columns = () if column_mappings else target_columns
        return Write(name, reads, column_mappings, True, is_temporary, declared_columns, has_data)

    def _iter_targets(self, node: exp.Expr) -> Iterator[exp.Expr]:
        match node:
            case exp.Update() | exp.Delete():
                yield from self._iter_modified_tables(node)
            case exp.Insert() | exp.Merge() | exp.Cache():
                yield from self._resolve_base_table(_unwrap_schema(node.this))
            case exp.Create():
                yield _unwrap_schema(node.this)
                yield from (to_property.this for to_property in node.find_all(exp.ToTableProperty))
            case exp.MultitableInserts():
                yield from (_unwrap_schema(insert.this) for insert in node.find_all(exp.Insert))
            case exp.TruncateTable() if not node.args.get("is_database"):
                yield from node.expressions
            case exp.Copy() if node.args.get("kind"):
                yield _unwrap_schema(node.this)
            case exp.Query():
                yield from (_unwrap_schema(into.this) for into in node.find_all(exp.Into) if into.this)

    def _iter_modified_tables(self, node: exp.Update | exp.Delete) -> Iterator[exp.Expr]:
        """In MySQL and T-SQL, the target can be an alias that is defined later in the statement."""
        named_targets = node.args.get("tables") or [node.this]
        tables_by_alias = {
            table.alias_or_name.lower(): table
            for table in iter_source_tables(node)
            if not any(table is target for target in named_targets)
        }
        if isinstance(node, exp.Update) and node.this.args.get("joins"):
            aliases = {
                assignment.this.table.lower()
                for assignment in node.expressions
                if isinstance(assignment.this, exp.Column)
            }
            yield from (tables_by_alias[alias] for alias in sorted(aliases & tables_by_alias.keys()))
            if aliases <= tables_by_alias.keys():
                return
        for target in named_targets:
            aliased_table = tables_by_alias.get(target.name.lower()) if not target.alias else None
            may_repeat_target = node.args.get("tables") or self.dialect in ("tsql", "fabric")
            if (
                aliased_table is not None
                and (aliased_table.alias or may_repeat_target)
                and target.db in ("", aliased_table.text("db"))
            ):
                self.target_node_ids.add(id(target))
                yield from self._resolve_base_table(aliased_table)
            else:
                yield from self._resolve_base_table(target)

    def _resolve_base_table(self, target: exp.Expr) -> Iterator[exp.Expr]:
        """T-SQL can modify a table through a CTE or subquery, which is the usual way to delete duplicates."""
        if self.dialect in ("tsql", "fabric") and isinstance(target, exp.Table | exp.Subquery):
            view = target if isinstance(target, exp.Subquery) else find_cte(target, self.dialect)
            if view:
                return islice(iter_source_tables(view.this), 1)
        return iter([target])

    def _find_read_tables(self, roots: list[exp.Expr]) -> tuple[TableName, ...]:
        """Returns the tables read under `roots` and under the CTEs that they reference."""
        names: dict[TableName, None] = {}
        seen = {id(root) for root in roots}
        for root in roots:
            for node in root.dfs(prune=lambda node: isinstance(node, (exp.With, *_NON_READ_CONTEXTS))):
                if not isinstance(node, exp.Table | exp.TableFromRows) or id(node) in self.target_node_ids:
                    continue
                if cte := find_cte(node, self.dialect):
                    if isinstance(cte.this, _DML_TYPES):
                        # RETURNING outputs the rows of the modified table.
                        node = _unwrap_schema(cte.this.this)
                    if id(cte) not in seen:
                        seen.add(id(cte))
                        roots.append(cte)
                    if not isinstance(cte.this, _DML_TYPES):
                        continue
                if name := get_table_name(node, self.dialect):
                    names[name] = None
        return tuple(names)


def _unwrap_schema(target: exp.Expr) -> exp.Expr:
    return target.this if isinstance(target, exp.Schema) else target
