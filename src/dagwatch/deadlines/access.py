"""Which deadlines a scope includes, and how much it is shown of the upstream pipelines that they depend on."""

import re
from collections.abc import Collection

import sqlalchemy as sa

from dagwatch.auth.scope import AccessScope
from dagwatch.db.bulk import in_list
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.deadlines import deadline_dags, deadlines
from dagwatch.db.tables.sources import sources
from dagwatch.db.tables.teams import team_dags, teams
from dagwatch.domain.deadlines import DeadlineConfig

HIDDEN_PIPELINE = "another team's pipeline"

# (source name, dag_id)
DagKeys = set[tuple[str, str]]
_SELECT_DAG_KEYS = sa.select(sources.c.name, dags.c.dag_id).join_from(dags, sources)


def build_deadline_condition(scope: AccessScope) -> sa.ColumnElement[bool]:
    """A deadline belongs to the teams of its DAG or, if it is a dataset's, to its `team`."""
    dag_id, team = (deadlines.c.definition[name].as_string() for name in ("dag_id", "team"))
    return scope.includes_dag_id(deadlines.c.source_id, dag_id) | scope.includes_team_name(team)


def load_hidden_dags(conn: sa.Connection, scope: AccessScope, deadline_ids: Collection[int]) -> DagKeys:
    """Return the DAGs outside `scope` on which one of the deadlines depends."""
    if not scope.is_restricted:
        return set()
    query = _SELECT_DAG_KEYS.join(deadline_dags, deadline_dags.c.dag_pk == dags.c.id)
    query = query.where(in_list(deadline_dags.c.deadline_id), ~scope.includes_dag(dags.c.id))
    return {(source, dag_id) for source, dag_id in conn.execute(query, {"ids": list(deadline_ids)})}


def load_dags_hidden_from_owners(conn: sa.Connection, definition: DeadlineConfig, dag_pks: Collection[int]) -> DagKeys:
    """Return those of `dag_pks` that one of the deadline's teams may not see, and that its alert must not name."""
    dag_teams = sa.select(team_dags.c.team_id).select_from(
        team_dags.join(dags).join(sources, sources.c.id == dags.c.source_id)
    )
    dag_teams = dag_teams.where(sources.c.name == definition.source, dags.c.dag_id == definition.dag_id)
    team_ids = conn.scalars(sa.select(teams.c.id).where((teams.c.name == definition.team) | teams.c.id.in_(dag_teams)))
    conditions = [~AccessScope(frozenset([team_id])).includes_dag(dags.c.id) for team_id in team_ids]
    if not conditions:
        return set()
    query = _SELECT_DAG_KEYS.where(in_list(dags.c.id), sa.or_(*conditions))
    return {(source, dag_id) for source, dag_id in conn.execute(query, {"ids": list(dag_pks)})}


def redact_summary(summary: str, hidden_dags: DagKeys) -> str:
    """
    >>> redact_summary("At risk: load in raw.orders failed, so raw is late.", {("prod", "raw.orders")})
    "At risk: another team's pipeline failed, so raw is late."
    """
    for dag_id in sorted((dag_id for _, dag_id in hidden_dags if dag_id in summary), key=len, reverse=True):
        summary = re.sub(rf"(?:\S+ in )?(?<![\w.-]){re.escape(dag_id)}(?![\w-]|\.\w)", HIDDEN_PIPELINE, summary)
    return summary
