"""Add the changes of an audit entry, the expiry of a token, and the state of OIDC revalidation."""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, Text, Time

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("audit_log", sa.Column("changes", Json))
    op.create_index("ix_audit_log_action_id", "audit_log", ["action", "id"])
    op.add_column("tokens", sa.Column("expires_at", Time))
    op.add_column("users", sa.Column("oidc_refresh_token", Text))
    op.add_column("users", sa.Column("oidc_verified_at", Time))
