"""Decides which changes a caller may see. A file is named for any DAG that uses it, and readable only for all."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from dagwatch.alerts.changes.comparison import parse_module_filelocs
from dagwatch.auth.scope import AccessScope
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.versions import version_spans
from dagwatch.domain.versions import SeriesKey


@dataclass(frozen=True)
class Visibility:
    source_id: int
    # None for an unrestricted scope.
    dag_ids: Set[str] | None
    conn: sa.Connection

    @cached_property
    def dag_ids_by_fileloc(self) -> Mapping[str, Set[str]]:
        """For each file, the DAGs that it defines or that have imported it. It reads every DAG of the source."""
        query = sa.select(*dags.c["dag_id", "fileloc"]).filter_by(source_id=self.source_id)
        defined_ids, user_ids = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for dag_id, fileloc in self.conn.execute(query):
            defined_ids[fileloc].add(dag_id)
            user_ids[fileloc].add(dag_id)
        imports = sa.select(*version_spans.c["name", "value"]).filter_by(source_id=self.source_id, kind="imports")
        for fileloc, value in self.conn.execute(imports.distinct()):
            for module_fileloc in parse_module_filelocs(value):
                user_ids[module_fileloc] |= defined_ids[fileloc]
        return user_ids

    def includes_series(self, key: SeriesKey) -> bool:
        if self.dag_ids is None:
            return True
        if key.kind in ("file", "imports"):
            return not self.dag_ids.isdisjoint(self.dag_ids_by_fileloc.get(key.name, ()))
        return key.name in self.dag_ids if key.name else bool(self.dag_ids)

    def is_file_readable(self, fileloc: str) -> bool:
        if self.dag_ids is None:
            return True
        dag_ids = self.dag_ids_by_fileloc.get(fileloc, frozenset())
        return bool(dag_ids) and dag_ids <= self.dag_ids


def load_visibility(conn: sa.Connection, scope: AccessScope, source_id: int) -> Visibility:
    if not scope.is_restricted:
        return Visibility(source_id, None, conn)
    query = sa.select(dags.c.dag_id).where(dags.c.source_id == source_id, scope.includes_dag(dags.c.id))
    return Visibility(source_id, set(conn.scalars(query)), conn)
