"""Teams, their members, and the DAGs that they own."""

from sqlalchemy import Column, Index, Table

from dagwatch.db.schema import Json, Text, foreign_key_column, metadata, primary_key_column

teams = Table(
    "teams",
    metadata,
    primary_key_column(),
    Column("name", Text, nullable=False, unique=True),
    Column("match", Json, nullable=False),
    Column("escalation", Json, nullable=False),
    sqlite_autoincrement=True,
)

# Each row has exactly one of user_id, group_id and oidc_group.
team_members = Table(
    "team_members",
    metadata,
    primary_key_column(),
    foreign_key_column("team_id", "teams"),
    foreign_key_column("user_id", "users", nullable=True),
    foreign_key_column("group_id", "groups", nullable=True),
    Column("oidc_group", Text),
    Column("permission", Text, nullable=False),
    Index(None, "team_id"),
    Index(None, "user_id"),
    Index(None, "group_id"),
)

team_channels = Table(
    "team_channels",
    metadata,
    foreign_key_column("team_id", "teams", primary_key=True),
    foreign_key_column("channel_id", "channels", primary_key=True),
)

# Derived from teams.match, and kept up to date in the transaction that changes a team or a DAG.
team_dags = Table(
    "team_dags",
    metadata,
    foreign_key_column("team_id", "teams", primary_key=True),
    foreign_key_column("dag_pk", "dags", primary_key=True),
    Index(None, "dag_pk", "team_id"),
)
