"""Looks up the teams that own DAGs."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from dagwatch.db.bulk import in_list
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.teams import team_dags

NO_TEAMS = frozenset[int]()
# source_id -> dag_id -> the ids of the DAG's teams.
TeamsBySource = defaultdict[int | None, dict[str | None, frozenset[int]]]

_SELECT_HAS_TEAMS = sa.select(sa.select(team_dags).exists())
_SELECT_TEAMS = sa.select(dags.c.source_id, dags.c.dag_id, team_dags.c.team_id).outerjoin(team_dags)
_SELECT_DAG_TEAMS = sa.union_all(
    _SELECT_TEAMS.where(in_list(dags.c.source_id, "dag_source_ids"), in_list(dags.c.dag_id)),
    _SELECT_TEAMS.where(in_list(dags.c.source_id, "source_ids")),
)


def load_dag_teams(conn: sa.Connection, keys: Collection[tuple[int | None, str | None]]) -> TeamsBySource:
    """`keys` are (source_id, dag_id). A dag_id of None stands for every DAG of the source."""
    teams_by_source: TeamsBySource = defaultdict(dict)
    if keys and conn.scalar(_SELECT_HAS_TEAMS):
        parameters = {
            "ids": list({dag_id for _, dag_id in keys if dag_id}),
            "dag_source_ids": list({source_id for source_id, dag_id in keys if source_id and dag_id}),
            "source_ids": list({source_id for source_id, dag_id in keys if source_id and not dag_id}),
        }
        for source_id, dag_id, team_id in conn.execute(_SELECT_DAG_TEAMS, parameters):
            known_ids = teams_by_source[source_id].get(dag_id, NO_TEAMS)
            teams_by_source[source_id][dag_id] = known_ids | {team_id} if team_id else known_ids
    return teams_by_source


def get_source_teams(teams_by_source: TeamsBySource, source_id: int | None) -> frozenset[int]:
    """Return the teams that own every DAG of a source, which must have been loaded whole."""
    return frozenset.intersection(*teams_by_source[source_id].values() or [NO_TEAMS])
