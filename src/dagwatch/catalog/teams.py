"""Stores teams, and keeps track of the DAGs that each one owns."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from dagwatch.auth.users import get_group_id, get_user_id
from dagwatch.db.bulk import Row, in_list
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.alerts import channels
from dagwatch.db.tables.auth import groups, users
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.sources import sources
from dagwatch.db.tables.teams import team_channels, team_dags, team_members, teams
from dagwatch.domain.errors import FieldError, NotFoundError
from dagwatch.domain.teams import TeamConfig, TeamMatch, TeamMember

_SELECT_MATCHES = sa.select(*teams.c["id", "match"])
SELECT_DAG_LABELS = sa.select(
    *dags.c["id", "dag_id", "tags", "owners", "airflow_team"], sources.c.name.label("source")
).join(sources)


def get_team_id(conn: sa.Connection, name: str) -> int:
    team_id: int | None = conn.scalar(sa.select(teams.c.id).filter_by(name=name))
    if team_id is None:
        raise NotFoundError(f"There is no team named {name!r}.")
    return team_id


def load_team_names(conn: sa.Connection) -> dict[int, str]:
    return {team.id: team.name for team in conn.execute(sa.select(*teams.c["id", "name"]).order_by(teams.c.name))}


def load_teams(conn: sa.Connection) -> dict[int, TeamConfig]:
    """Return the teams by id, in the order of their names."""
    rows = conn.execute(sa.select(teams).order_by(teams.c.name)).all()
    if not rows:
        return {}
    members, channel_names = defaultdict(list), defaultdict(list)
    members_query = sa.select(team_members, users.c.username, groups.c.name).outerjoin(users).outerjoin(groups)
    for member in conn.execute(members_query.order_by(team_members.c.id)):
        identity = {"user": member.username, "group": member.name, "oidc_group": member.oidc_group}
        members[member.team_id].append(TeamMember(**identity, permission=member.permission))
    channels_query = sa.select(team_channels.c.team_id, channels.c.name).join(channels).order_by(channels.c.name)
    for team_id, name in conn.execute(channels_query):
        channel_names[team_id].append(name)
    return {
        row.id: TeamConfig(
            name=row.name,
            match=row.match,
            members=members[row.id],
            channels=channel_names[row.id],
            escalation=row.escalation,
        )
        for row in rows
    }


def find_team(conn: sa.Connection, name: str) -> TeamConfig | None:
    return next((team for team in load_teams(conn).values() if team.name == name), None)


def get_team(conn: sa.Connection, name: str) -> TeamConfig:
    return load_teams(conn)[get_team_id(conn, name)]


def save_team(conn: sa.Connection, config: TeamConfig) -> int:
    """Create or replace a team, and return its id. The channels of its escalation steps become its channels."""
    # Ingestion holds a source's lock while it assigns DAGs to teams.
    for source_id in conn.scalars(sa.select(sources.c.id).order_by(sources.c.id)).all():
        acquire_lock(conn, Lock.SOURCE, source_id)
    upsert_rows(conn, teams, [config.model_dump(include={"name", "match", "escalation"})], key_columns=["name"])
    team_id = get_team_id(conn, config.name)
    channel_ids = {channel.name: channel.id for channel in conn.execute(sa.select(*channels.c["id", "name"]))}
    if unknown_names := [name for name in config.list_channel_names() if name not in channel_ids]:
        raise FieldError("channels", f"there is no channel named {unknown_names[0]!r}.")
    rows_by_table = {
        team_members: [_build_member_row(conn, member) for member in config.members],
        team_channels: [{"channel_id": channel_ids[name]} for name in config.list_channel_names()],
        team_dags: [{"dag_pk": dag.id} for dag in select_matching_dags(config.match, conn.execute(SELECT_DAG_LABELS))],
    }
    for table, rows in rows_by_table.items():
        conn.execute(table.delete().filter_by(team_id=team_id))
        if rows:
            conn.execute(table.insert(), [row | {"team_id": team_id} for row in rows])
    return team_id


def remove_team(conn: sa.Connection, name: str) -> None:
    """Also revokes the team's tokens."""
    conn.execute(teams.delete().filter_by(id=get_team_id(conn, name)))


def assign_dags(conn: sa.Connection, dag_pks: Collection[int]) -> None:
    """Update the owners of DAGs that are new or have changed. The caller must hold their source's lock."""
    if not dag_pks or not (team_rows := conn.execute(_SELECT_MATCHES).all()):
        return
    parameters = {"ids": list(dag_pks)}
    dag_rows = conn.execute(SELECT_DAG_LABELS.where(in_list(dags.c.id)), parameters).all()
    pairs = {(team.id, dag.id) for team in team_rows for dag in select_matching_dags(TeamMatch(**team.match), dag_rows)}
    if pairs != set(map(tuple, conn.execute(sa.select(team_dags).where(in_list(team_dags.c.dag_pk)), parameters))):
        conn.execute(team_dags.delete().where(in_list(team_dags.c.dag_pk)), parameters)
        upsert_rows(conn, team_dags, [{"team_id": team_id, "dag_pk": dag_pk} for team_id, dag_pk in pairs])


def select_matching_dags(match: TeamMatch, dag_rows: Iterable[Row]) -> list[Row]:
    """`dag_rows` are rows of SELECT_DAG_LABELS."""
    return [
        dag for dag in dag_rows if match.matches_dag(dag.source, dag.dag_id, dag.tags, dag.owners, dag.airflow_team)
    ]


def _build_member_row(conn: sa.Connection, member: TeamMember) -> dict[str, int | str | None]:
    return {
        "user_id": get_user_id(conn, member.user) if member.user else None,
        "group_id": get_group_id(conn, member.group) if member.group else None,
        "oidc_group": member.oidc_group,
        "permission": member.permission,
    }
