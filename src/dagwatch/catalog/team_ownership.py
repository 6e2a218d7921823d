"""Queries for which teams own which DAGs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.catalog.sources import list_sources
from dagwatch.catalog.teams import SELECT_DAG_LABELS, select_matching_dags
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.teams import team_dags, teams
from dagwatch.domain.teams import TeamMatch

_SELECT_OWNERS = (
    sa.select(team_dags.c.dag_pk, teams.c.name).join(teams).where(in_list(team_dags.c.dag_pk)).order_by(teams.c.name)
)


class DagLabels(BaseModel):
    source: str
    dag_id: str
    tags: list[str]
    owners: list[str]
    # The teams that own the DAG now.
    teams: list[str]


class DagPage(Page[DagLabels]):
    total_count: int


def load_owner_names(conn: sa.Connection, dag_pks: Iterable[int]) -> defaultdict[int, list[str]]:
    """Return the names of the teams that own each DAG."""
    names_by_dag = defaultdict[int, list[str]](list)
    for dag_pk, name in conn.execute(_SELECT_OWNERS, {"ids": list(dag_pks)}):
        names_by_dag[dag_pk].append(name)
    return names_by_dag


def count_dags_by_team(conn: sa.Connection) -> dict[int, int]:
    query = sa.select(team_dags.c.team_id, sa.func.count().label("dag_count")).join(dags).where(_is_listed(conn))
    return {row.team_id: row.dag_count for row in conn.execute(query.group_by(team_dags.c.team_id))}


def list_matching_dags(conn: sa.Connection, match: TeamMatch, cursor: str | None, limit: int) -> DagPage:
    rows = select_matching_dags(match, conn.execute(SELECT_DAG_LABELS.where(_is_listed(conn))))
    return _build_page(conn, rows, cursor, limit)


def list_unowned_dags(conn: sa.Connection, cursor: str | None, limit: int) -> DagPage:
    has_owner = sa.exists().where(team_dags.c.dag_pk == dags.c.id)
    return _build_page(conn, conn.execute(SELECT_DAG_LABELS.where(_is_listed(conn), ~has_owner)).all(), cursor, limit)


def _is_listed(conn: sa.Connection) -> sa.ColumnElement[bool]:
    """The DAGs of a removed source are deleted in the background."""
    return dags.c.is_active & dags.c.source_id.in_([source.id for source in list_sources(conn)])


def _build_page(conn: sa.Connection, rows: Sequence[Row], cursor: str | None, limit: int) -> DagPage:
    page = paginate_list(sorted(rows, key=lambda row: (row.dag_id, row.source)), cursor, limit)
    owner_names = load_owner_names(conn, (row.id for row in page.items))
    items = [DagLabels(**row._asdict(), teams=owner_names[row.id]) for row in page.items]
    return DagPage(items=items, next=page.next, total_count=len(rows))
