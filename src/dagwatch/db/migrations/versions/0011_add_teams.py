"""Add teams, and each team's response to an incident"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text, Time

revision = "0011"
down_revision = "0010"


def _build_reference(owner: str, name: str, table: str, *, nullable: bool = False) -> sa.Column[Any]:
    foreign_key = sa.ForeignKey(f"{table}.id", name=f"fk_{owner}_{name}", ondelete="CASCADE")
    return sa.Column(name, RowId, foreign_key, nullable=nullable)


def _build_response_columns() -> list[sa.Column[Any]]:
    return [sa.Column("assignee", Text), sa.Column("snoozed_until", Time)]


def upgrade() -> None:
    op.create_table(
        "teams",
        sa.Column("id", RowId, nullable=False),
        sa.Column("name", Text, nullable=False),
        sa.Column("match", Json, nullable=False),
        sa.Column("escalation", Json, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_teams"),
        sa.UniqueConstraint("name", name="uq_teams_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "team_members",
        sa.Column("id", RowId, nullable=False),
        _build_reference("team_members", "team_id", "teams"),
        _build_reference("team_members", "user_id", "users", nullable=True),
        _build_reference("team_members", "group_id", "groups", nullable=True),
        sa.Column("oidc_group", Text),
        sa.Column("permission", Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_team_members"),
    )
    for column in ("team_id", "user_id", "group_id"):
        op.create_index(f"ix_team_members_{column}", "team_members", [column])
    for table, column, target in (("team_channels", "channel_id", "channels"), ("team_dags", "dag_pk", "dags")):
        op.create_table(
            table,
            _build_reference(table, "team_id", "teams"),
            _build_reference(table, column, target),
            sa.PrimaryKeyConstraint("team_id", column, name=f"pk_{table}"),
        )
    op.create_index("ix_team_dags_dag_pk_team_id", "team_dags", ["dag_pk", "team_id"])
    op.create_table(
        "team_responses",
        _build_reference("team_responses", "incident_id", "incidents"),
        _build_reference("team_responses", "team_id", "teams"),
        sa.Column("acknowledged_at", Time),
        sa.Column("acknowledged_by", Text),
        *_build_response_columns(),
        sa.Column("escalation_started_at", Time),
        sa.PrimaryKeyConstraint("incident_id", "team_id", name="pk_team_responses"),
    )
    for response_column in _build_response_columns():
        op.add_column("incidents", response_column)
    op.add_column("incident_events", sa.Column("team_ids", Json))
    op.add_column("silences", sa.Column("team_ids", Json))
    op.add_column("notification_states", sa.Column("reminded_at", Time))
    op.add_column("users", sa.Column("oidc_groups", Json))
    # On SQLite this recreates the table, which no other table refers to.
    with op.batch_alter_table("tokens") as tokens:
        tokens.add_column(_build_reference("tokens", "team_id", "teams", nullable=True))
