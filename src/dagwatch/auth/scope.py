"""The access scope: which DAGs a caller may see or change. Every other object derives its visibility from DAGs."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.teams import team_dags, teams

Condition = sa.ColumnElement[bool]

# Creating an alias takes longer than most queries that use it.
_OWNED_DAGS, _OTHER_DAGS = team_dags.alias(), dags.alias()


@dataclass(frozen=True)
class AccessScope:
    # None for every DAG, including those that no team owns.
    team_ids: frozenset[int] | None

    @property
    def is_restricted(self) -> bool:
        return self.team_ids is not None

    def has_any_team(self, team_ids: frozenset[int] | set[int]) -> bool:
        return self.team_ids is None or not self.team_ids.isdisjoint(team_ids)

    def includes_scope(self, other: AccessScope) -> bool:
        return self.team_ids is None or (other.team_ids is not None and other.team_ids <= self.team_ids)

    def intersect(self, other: AccessScope) -> AccessScope:
        if self.team_ids is None or other.team_ids is None:
            return self if other.team_ids is None else other
        return AccessScope(self.team_ids & other.team_ids)

    def includes_dag(self, dag_pk: sa.ColumnElement[Any]) -> Condition:
        """The one predicate of the scope. The other conditions are built from it."""
        if self.team_ids is None:
            return sa.true()
        return dag_pk.in_(sa.select(_OWNED_DAGS.c.dag_pk).where(_OWNED_DAGS.c.team_id.in_(sorted(self.team_ids))))

    def includes_dag_id(self, source_id: sa.ColumnElement[Any], dag_id: sa.ColumnElement[Any]) -> Condition:
        if self.team_ids is None:
            return sa.true()
        return self._includes_any((_OTHER_DAGS.c.source_id == source_id) & (_OTHER_DAGS.c.dag_id == dag_id))

    def includes_team_name(self, name: sa.ColumnElement[Any]) -> Condition:
        if self.team_ids is None:
            return sa.true()
        return sa.exists().where(teams.c.name == name, teams.c.id.in_(sorted(self.team_ids))).correlate_except(teams)

    def includes_source(self, source_id: sa.ColumnElement[Any] | int, *, entirely: bool = False) -> Condition:
        """Whether the scope has a DAG of the source or, with `entirely`, all of them."""
        return self._includes_source_dags(source_id, entirely=entirely)

    def includes_file(
        self, source_id: sa.ColumnElement[Any] | int, path: sa.ColumnElement[Any] | str, *, entirely: bool = True
    ) -> Condition:
        """Whether the scope has all DAGs of a file or, without `entirely`, any. `path` may be relative to a bundle.

        A file that has never had a DAG belongs to a scope that has its entire source.
        """
        if self.team_ids is None:
            return sa.true()
        fileloc, suffix = sa.literal("/").concat(_OTHER_DAGS.c.fileloc), sa.literal("/").concat(path)
        start = sa.func.length(fileloc) - sa.func.length(suffix) + 1
        is_in_file = (start > 0) & (sa.func.substr(fileloc, start) == suffix)
        has_dags = self._includes_source_dags(source_id, is_in_file, entirely=entirely)
        return has_dags | self.includes_source(source_id, entirely=True)

    def _includes_any(self, *conditions: Condition) -> Condition:
        return sa.exists().where(*conditions, self.includes_dag(_OTHER_DAGS.c.id)).correlate_except(_OTHER_DAGS)

    def _includes_source_dags(
        self, source_id: sa.ColumnElement[Any] | int, *conditions: Condition, entirely: bool
    ) -> Condition:
        """Whether the scope has any or, with `entirely`, all of the source's DAGs that meet `conditions`."""
        if self.team_ids is None:
            return sa.true()
        # "+ 0" makes the planner read the DAGs of the scope instead of those of the source.
        has_any = self._includes_any(_OTHER_DAGS.c.source_id + 0 == source_id, *conditions)
        if not entirely:
            return has_any
        is_other = (_OTHER_DAGS.c.source_id == source_id) & ~self.includes_dag(_OTHER_DAGS.c.id)
        return has_any & ~sa.exists().where(*conditions, is_other).correlate_except(_OTHER_DAGS)


# For background work, and for a caller whose permission covers every pipeline.
UNRESTRICTED = AccessScope(None)
