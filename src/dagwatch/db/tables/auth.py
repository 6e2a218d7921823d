"""Users, groups, credentials and the audit log. Secrets are stored only hashed or encrypted."""

from sqlalchemy import Boolean, Column, Index, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata, primary_key_column

users = Table(
    "users",
    metadata,
    primary_key_column(),
    Column("username", Text, nullable=False, unique=True),
    Column("password_hash", Text),
    Column("oidc_subject", Text, unique=True),
    Column("permission", Text),
    Column("is_disabled", Boolean, nullable=False, default=False),
    Column("signed_in_at", Time),
    # Encrypted. It is used to ask the identity provider for the user's current groups.
    Column("oidc_refresh_token", Text),
    # When the identity provider last reported the user's groups.
    Column("oidc_verified_at", Time),
    Column("oidc_groups", Json),
    sqlite_autoincrement=True,
)

groups = Table(
    "groups",
    metadata,
    primary_key_column(),
    Column("name", Text, nullable=False, unique=True),
    Column("permission", Text),
    # Members of this identity provider group are members of the group.
    Column("oidc_group", Text),
)

memberships = Table(
    "memberships",
    metadata,
    foreign_key_column("user_id", "users", primary_key=True),
    foreign_key_column("group_id", "groups", primary_key=True),
    Column("is_from_oidc", Boolean, nullable=False, default=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("permission", Text),
    foreign_key_column("source_id", "sources", nullable=True),
    # The user who created the token. Its permissions never exceed that user's.
    foreign_key_column("user_id", "users", nullable=True),
    Column("created_at", Time, nullable=False),
    Column("expires_at", Time),
    # If set, `permission` covers only this team's pipelines.
    foreign_key_column("team_id", "teams", nullable=True),
)

# Browser sessions and one-time tokens.
session_tokens = Table(
    "session_tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("purpose", Text, nullable=False),
    foreign_key_column("user_id", "users", nullable=True),
    Column("expires_at", Time, nullable=False, index=True),
)

sign_in_attempts = Table(
    "sign_in_attempts",
    metadata,
    primary_key_column(),
    Column("username", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("at", Time, nullable=False, index=True),
)

audit_log = Table(
    "audit_log",
    metadata,
    primary_key_column(),
    Column("at", Time, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("target", Json, nullable=False),
    Column("result", Text, nullable=False),
    Column("changes", Json),
    Index(None, "actor", "id"),
    Index(None, "action", "id"),
)

authorization_codes = Table(
    "authorization_codes",
    metadata,
    Column("digest", Text, primary_key=True),
    foreign_key_column("source_id", "sources"),
    # The digest of a secret that Airflow stores in a cookie of the requesting browser.
    Column("challenge", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("expires_at", Time, nullable=False),
)
