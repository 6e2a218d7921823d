"""Create the tables"""

import sqlalchemy as sa
from alembic import op

from dagwatch.db import schema

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "audit_log",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("at", schema.Time(), nullable=False),
        sa.Column("actor", schema.Text(), nullable=False),
        sa.Column("action", schema.Text(), nullable=False),
        sa.Column("target", schema.Json, nullable=False),
        sa.Column("result", schema.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit_log"),
    )
    op.create_index("ix_audit_log_actor_id", "audit_log", ["actor", "id"])
    op.create_table(
        "channels",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("type", schema.Text(), nullable=False),
        sa.Column("service", schema.Text(), nullable=False),
        sa.Column("url", schema.Text(), nullable=False),
        sa.Column("secret", schema.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_channels"),
        sa.UniqueConstraint("name", name="uq_channels_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "checks",
        sa.Column("key", schema.Text(), nullable=False),
        sa.Column("passed", sa.Boolean(), nullable=False),
        sa.Column("observed_at", schema.Time(), nullable=False),
        sa.Column("alert_key", schema.Json),
        sa.PrimaryKeyConstraint("key", name="pk_checks"),
    )
    op.create_table(
        "groups",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("permission", schema.Text()),
        sa.Column("oidc_group", schema.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_groups"),
        sa.UniqueConstraint("name", name="uq_groups_name"),
    )
    op.create_table(
        "incidents",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("status", schema.Text(), nullable=False),
        sa.Column("title", schema.Text(), nullable=False),
        sa.Column("severity", schema.Text(), nullable=False),
        sa.Column("grouped_by", schema.Text()),
        sa.Column("cause_id", schema.RowId, nullable=False),
        sa.Column("topic", schema.Text(), nullable=False),
        sa.Column("relapses", sa.Integer(), nullable=False),
        sa.Column("opened_at", schema.Time(), nullable=False),
        sa.Column("updated_at", schema.Time(), nullable=False),
        sa.Column("acknowledged_at", schema.Time()),
        sa.Column("acknowledged_by", schema.Text()),
        sa.Column("resolved_at", schema.Time()),
        sa.Column("resolved_by", schema.Text()),
        sa.Column("merged_into", schema.RowId),
        sa.PrimaryKeyConstraint("id", name="pk_incidents"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_incidents_opened_at_id", "incidents", ["opened_at", "id"])
    op.create_index("ix_incidents_status_opened_at_id", "incidents", ["status", "opened_at", "id"])
    op.create_index("ix_incidents_topic_resolved_at", "incidents", ["topic", "resolved_at"])
    op.create_table(
        "key_check",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("sealed", schema.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_key_check"),
    )
    op.create_table(
        "lineage_aliases",
        sa.Column("id", schema.RowId, autoincrement=False, nullable=False),
        sa.Column("namespace", schema.Text(), nullable=False),
        sa.Column("name", schema.Text()),
        sa.Column("to_namespace", schema.Text(), nullable=False),
        sa.Column("to_name", schema.Text()),
        sa.PrimaryKeyConstraint("id", name="pk_lineage_aliases"),
    )
    op.create_table(
        "lineage_twins",
        sa.Column("alias_id", sa.BigInteger(), nullable=False),
        sa.Column("target_id", sa.BigInteger(), nullable=False),
        sa.Column("rule_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("alias_id", "target_id", "rule_id", name="pk_lineage_twins"),
    )
    op.create_index("ix_lineage_twins_target_id", "lineage_twins", ["target_id"])
    op.create_table(
        "routes",
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("match", schema.Json, nullable=False),
        sa.Column("channels", schema.Json, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_routes"),
    )
    op.create_table(
        "sign_in_attempts",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("username", schema.Text(), nullable=False),
        sa.Column("address", schema.Text(), nullable=False),
        sa.Column("at", schema.Time(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_sign_in_attempts"),
    )
    op.create_index("ix_sign_in_attempts_at", "sign_in_attempts", ["at"])
    op.create_table(
        "sources",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("url", schema.Text()),
        sa.Column("credentials", schema.Text()),
        sa.Column("options", schema.Json, nullable=False),
        sa.Column("created_at", schema.Time(), nullable=False),
        sa.Column("airflow_version", schema.Text()),
        sa.Column("web_url", schema.Text()),
        sa.Column("scheduler_seen_at", schema.Time()),
        sa.Column("stamp", schema.Json),
        sa.PrimaryKeyConstraint("id", name="pk_sources"),
        sa.UniqueConstraint("name", name="uq_sources_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "uptime",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("since", schema.Time(), nullable=False),
        sa.Column("alive_at", schema.Time(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_uptime"),
    )
    op.create_table(
        "users",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("username", schema.Text(), nullable=False),
        sa.Column("password_hash", schema.Text()),
        sa.Column("oidc_subject", schema.Text()),
        sa.Column("permission", schema.Text()),
        sa.Column("is_disabled", sa.Boolean(), nullable=False),
        sa.Column("signed_in_at", schema.Time()),
        sa.PrimaryKeyConstraint("id", name="pk_users"),
        sa.UniqueConstraint("oidc_subject", name="uq_users_oidc_subject"),
        sa.UniqueConstraint("username", name="uq_users_username"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "warehouses",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("settings", schema.Json, nullable=False),
        sa.Column("secret", schema.Text()),
        sa.Column("complete_at", schema.Time()),
        sa.Column("read_at", schema.Time()),
        sa.Column("error", schema.Text()),
        sa.Column("read", sa.BigInteger(), nullable=False),
        sa.Column("tagged", sa.BigInteger(), nullable=False),
        sa.Column("matched", sa.BigInteger(), nullable=False),
        sa.Column("unparsed", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_warehouses"),
        sa.UniqueConstraint("name", name="uq_warehouses_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "work",
        sa.Column("kind", schema.Text(), nullable=False),
        sa.Column("key", schema.Text(), nullable=False),
        sa.Column("due_at", schema.Time(), nullable=False),
        sa.Column("lease", schema.Text()),
        sa.Column("again_at", schema.Time()),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "key", name="pk_work"),
    )
    op.create_index("ix_work_kind_due_at", "work", ["kind", "due_at"])
    op.create_index("ix_work_lease", "work", ["lease"])
    op.create_table(
        "alerts",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("incident_id", schema.RowId),
        sa.Column("source_id", schema.RowId),
        sa.Column("kind", schema.Text(), nullable=False),
        sa.Column("dag_id", schema.Text()),
        sa.Column("task_id", schema.Text()),
        sa.Column("subject", schema.Text(), nullable=False),
        sa.Column("open_key", schema.Text()),
        sa.Column("is_live", sa.Boolean(), nullable=False),
        sa.Column("run_id", schema.Text()),
        sa.Column("first_run_id", schema.Text()),
        sa.Column("map_index", sa.Integer(), nullable=False),
        sa.Column("try_number", sa.Integer()),
        sa.Column("occurrence", schema.Text(), nullable=False),
        sa.Column("repeats", sa.Integer(), nullable=False),
        sa.Column("since", schema.Time(), nullable=False),
        sa.Column("last_at", schema.Time(), nullable=False),
        sa.Column("last_good_at", schema.Time()),
        sa.Column("cleared_at", schema.Time()),
        sa.Column("summary", schema.Text(), nullable=False),
        sa.Column("error", schema.Text()),
        sa.Column("signatures", schema.Json, nullable=False),
        sa.Column("dataset", schema.Json),
        sa.Column("blames", schema.Json, nullable=False),
        sa.Column("details", schema.Json, nullable=False),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], name="fk_alerts_incident_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_alerts_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_alerts"),
        sa.UniqueConstraint("open_key", name="uq_alerts_open_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_alerts_dag_id_incident_id", "alerts", ["dag_id", "incident_id"])
    op.create_index("ix_alerts_incident_id", "alerts", ["incident_id"])
    op.create_index("ix_alerts_is_live", "alerts", ["is_live"])
    op.create_index("ix_alerts_source_id_cleared_at_dag_id", "alerts", ["source_id", "cleared_at", "dag_id"])
    op.create_table(
        "code",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("fileloc", schema.Text(), nullable=False),
        sa.Column("digest", schema.Text(), nullable=False),
        sa.Column("first_seen_at", schema.Time(), nullable=False),
        sa.Column("last_seen_at", schema.Time(), nullable=False),
        sa.Column("text", schema.Text(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_code_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "fileloc", "digest", name="pk_code"),
    )
    op.create_table(
        "cursors",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("way", schema.Text(), nullable=False),
        sa.Column("cursor", schema.Json),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_cursors_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "way", name="pk_cursors"),
    )
    op.create_table(
        "dags",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("dag_id", schema.Text(), nullable=False),
        sa.Column("schedule", schema.Text()),
        sa.Column("interval_s", sa.Float()),
        sa.Column("timezone", schema.Text()),
        sa.Column("tags", schema.Json, nullable=False),
        sa.Column("owners", schema.Json, nullable=False),
        sa.Column("description", schema.Text()),
        sa.Column("is_paused", sa.Boolean(), nullable=False),
        sa.Column("fileloc", schema.Text()),
        sa.Column("next_run_at", schema.Time()),
        sa.Column("max_active_runs", sa.Integer()),
        sa.Column("trigger_assets", schema.Json, nullable=False),
        sa.Column("first_seen_at", schema.Time(), nullable=False),
        sa.Column("is_active", sa.Boolean(), nullable=False),
        sa.Column("active_at", schema.Time(), nullable=False),
        sa.Column("stamp", schema.Json),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_dags_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_dags"),
        sa.UniqueConstraint("source_id", "dag_id", name="uq_dags_source_id_dag_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deadlines",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("source_id", schema.RowId),
        sa.Column("form", schema.Json, nullable=False),
        sa.Column("since", schema.Time(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_deadlines_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_deadlines"),
        sa.UniqueConstraint("name", name="uq_deadlines_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deliveries",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("channel_id", schema.RowId, nullable=False),
        sa.Column("incident_id", schema.RowId),
        sa.Column("event", schema.Text(), nullable=False),
        sa.Column("title", schema.Text(), nullable=False),
        sa.Column("message", schema.Json, nullable=False),
        sa.Column("status", schema.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", schema.Text()),
        sa.Column("created_at", schema.Time(), nullable=False),
        sa.Column("next_at", schema.Time()),
        sa.Column("sent_at", schema.Time()),
        sa.ForeignKeyConstraint(["channel_id"], ["channels.id"], name="fk_deliveries_channel_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name="fk_deliveries_incident_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_deliveries_channel_id_id", "deliveries", ["channel_id", "id"])
    op.create_index("ix_deliveries_channel_id_status_id", "deliveries", ["channel_id", "status", "id"])
    op.create_index("ix_deliveries_incident_id", "deliveries", ["incident_id"])
    op.create_index("ix_deliveries_status_id", "deliveries", ["status", "id"])
    op.create_table(
        "handovers",
        sa.Column("digest", schema.Text(), nullable=False),
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("challenge", schema.Text(), nullable=False),
        sa.Column("subject", schema.Text(), nullable=False),
        sa.Column("expires_at", schema.Time(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_handovers_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("digest", name="pk_handovers"),
    )
    op.create_table(
        "import_errors",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("observed_at", schema.Time(), nullable=False),
        sa.Column("files", schema.Json, nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_import_errors_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", name="pk_import_errors"),
    )
    op.create_table(
        "incident_events",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("incident_id", schema.RowId, nullable=False),
        sa.Column("at", schema.Time(), nullable=False),
        sa.Column("kind", schema.Text(), nullable=False),
        sa.Column("actor", schema.Text()),
        sa.Column("text", schema.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["incident_id"], ["incidents.id"], name="fk_incident_events_incident_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_incident_events"),
    )
    op.create_index("ix_incident_events_incident_id", "incident_events", ["incident_id"])
    op.create_table(
        "lineage_details",
        sa.Column("subject_id", sa.BigInteger(), nullable=False),
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("source_id", schema.RowId),
        sa.Column("observed_at", schema.Time(), nullable=False),
        sa.Column("value", schema.Json, nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_lineage_details_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("subject_id", "name", name="pk_lineage_details"),
    )
    op.create_table(
        "lineage_edges",
        sa.Column("id", schema.RowId, autoincrement=False, nullable=False),
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("owner_id", sa.BigInteger(), nullable=False),
        sa.Column("from_id", sa.BigInteger(), nullable=False),
        sa.Column("to_id", sa.BigInteger(), nullable=False),
        sa.Column("kind", schema.Text(), nullable=False),
        sa.Column("origin", schema.Text(), nullable=False),
        sa.Column("part", schema.Text(), nullable=False),
        sa.Column("is_declared", sa.Boolean(), nullable=False),
        sa.Column("is_fading", sa.Boolean(), nullable=False),
        sa.Column("first_seen_at", schema.Time(), nullable=False),
        sa.Column("last_seen_at", schema.Time(), nullable=False),
        sa.Column("retired_at", schema.Time()),
        sa.Column("run", schema.Text()),
        sa.Column("succeeded_at", schema.Time()),
        sa.Column("evidence", schema.Text()),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_lineage_edges_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_lineage_edges"),
    )
    op.create_index("ix_lineage_edges_from_id_retired_at", "lineage_edges", ["from_id", "retired_at"])
    op.create_index(
        "ix_lineage_edges_links",
        "lineage_edges",
        ["retired_at"],
        sqlite_where=sa.text("part = 'links'"),
        postgresql_where=sa.text("part = 'links'"),
    )
    op.create_index("ix_lineage_edges_owner_id", "lineage_edges", ["owner_id"])
    op.create_index("ix_lineage_edges_to_id_retired_at", "lineage_edges", ["to_id", "retired_at"])
    op.create_table(
        "lineage_nodes",
        sa.Column("id", schema.RowId, autoincrement=False, nullable=False),
        sa.Column("kind", schema.Text(), nullable=False),
        sa.Column("source_id", schema.RowId),
        sa.Column("namespace", schema.Text()),
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("dag_id", schema.Text()),
        sa.Column("task_id", schema.Text()),
        sa.Column("dag_node", sa.BigInteger()),
        sa.Column("same_as", sa.BigInteger()),
        sa.Column("name_hash", sa.BigInteger()),
        sa.Column("search_text", schema.Text(), nullable=False),
        sa.Column("known_since", schema.Time()),
        sa.Column("retired_at", schema.Time()),
        sa.Column("reports", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_lineage_nodes_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_lineage_nodes"),
    )
    op.create_index(
        "ix_lineage_nodes_dag_node",
        "lineage_nodes",
        ["dag_node"],
        sqlite_where=sa.text("dag_node IS NOT NULL"),
        postgresql_where=sa.text("dag_node IS NOT NULL"),
    )
    op.create_index(
        "ix_lineage_nodes_name_hash",
        "lineage_nodes",
        ["name_hash"],
        sqlite_where=sa.text("name_hash IS NOT NULL"),
        postgresql_where=sa.text("name_hash IS NOT NULL"),
    )
    op.create_index(
        "ix_lineage_nodes_same_as",
        "lineage_nodes",
        ["same_as"],
        sqlite_where=sa.text("same_as IS NOT NULL"),
        postgresql_where=sa.text("same_as IS NOT NULL"),
    )
    op.create_table(
        "listings",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("of", schema.Text(), nullable=False),
        sa.Column("dag_id", schema.Text(), nullable=False),
        sa.Column("observed_at", schema.Time(), nullable=False),
        sa.Column("since", schema.Time()),
        sa.Column("ids", schema.Json, nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_listings_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "of", "dag_id", name="pk_listings"),
    )
    op.create_table(
        "memberships",
        sa.Column("user_id", schema.RowId, nullable=False),
        sa.Column("group_id", schema.RowId, nullable=False),
        sa.Column("is_from_oidc", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["group_id"], ["groups.id"], name="fk_memberships_group_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_memberships_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("user_id", "group_id", name="pk_memberships"),
    )
    op.create_table(
        "metric_settings",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("source_id", schema.RowId),
        sa.Column("tag", schema.Text()),
        sa.Column("dag_id", schema.Text()),
        sa.Column("task_id", schema.Text()),
        sa.Column("metrics", schema.Json, nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_metric_settings_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_metric_settings"),
    )
    op.create_table(
        "notices",
        sa.Column("incident_id", schema.RowId, nullable=False),
        sa.Column("channel_id", schema.RowId, nullable=False),
        sa.Column("threads", schema.Json, nullable=False),
        sa.Column("extent", schema.Json, nullable=False),
        sa.Column("has_grown", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["channel_id"], ["channels.id"], name="fk_notices_channel_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], name="fk_notices_incident_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("incident_id", "channel_id", name="pk_notices"),
    )
    op.create_table(
        "odd_platforms",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("url", schema.Text(), nullable=False),
        sa.Column("token", schema.Text(), nullable=False),
        sa.Column("oddrn", schema.Text(), nullable=False),
        sa.Column("is_registered", sa.Boolean(), nullable=False),
        sa.Column("published_at", schema.Time()),
        sa.Column("error", schema.Text()),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("retry_at", schema.Time()),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_odd_platforms_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", name="pk_odd_platforms"),
    )
    op.create_table(
        "odd_tests",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("oddrn", schema.Text(), nullable=False),
        sa.Column("test", schema.Json),
        sa.Column("waiting_run", schema.Json),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_odd_tests_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "oddrn", name="pk_odd_tests"),
    )
    op.create_table(
        "openlineage_runs",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("uuid", schema.Text(), nullable=False),
        sa.Column("dag_id", schema.Text()),
        sa.Column("run_id", schema.Text()),
        sa.Column("state", schema.Text()),
        sa.Column("ended_at", schema.Time()),
        sa.Column("task_states", schema.Json),
        sa.Column("marks", schema.Json),
        sa.ForeignKeyConstraint(
            ["source_id"], ["sources.id"], name="fk_openlineage_runs_source_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("source_id", "uuid", name="pk_openlineage_runs"),
    )
    op.create_index(
        "ix_openlineage_runs_source_id_dag_id_run_id", "openlineage_runs", ["source_id", "dag_id", "run_id"]
    )
    op.create_table(
        "passes",
        sa.Column("digest", schema.Text(), nullable=False),
        sa.Column("purpose", schema.Text(), nullable=False),
        sa.Column("user_id", schema.RowId),
        sa.Column("expires_at", schema.Time(), nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_passes_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("digest", name="pk_passes"),
    )
    op.create_index("ix_passes_expires_at", "passes", ["expires_at"])
    op.create_table(
        "reruns",
        sa.Column("incident_id", schema.RowId, nullable=False),
        sa.Column("actor", schema.Text(), nullable=False),
        sa.Column("steps", schema.Json, nullable=False),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], name="fk_reruns_incident_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("incident_id", name="pk_reruns"),
    )
    op.create_table(
        "seen_queries",
        sa.Column("warehouse_id", schema.RowId, nullable=False),
        sa.Column("period", sa.BigInteger(), nullable=False),
        sa.Column("stored_at", schema.Time(), nullable=False),
        sa.Column("digests", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["warehouse_id"], ["warehouses.id"], name="fk_seen_queries_warehouse_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("warehouse_id", "period", name="pk_seen_queries"),
    )
    op.create_table(
        "silences",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("incident_id", schema.RowId),
        sa.Column("match", schema.Json, nullable=False),
        sa.Column("comment", schema.Text(), nullable=False),
        sa.Column("created_by", schema.Text(), nullable=False),
        sa.Column("created_at", schema.Time(), nullable=False),
        sa.Column("ends_at", schema.Time(), nullable=False),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], name="fk_silences_incident_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_silences"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_silences_ends_at", "silences", ["ends_at"])
    op.create_table(
        "source_watches",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("task_started_at", schema.Time()),
        sa.Column("scheduler_alive_at", schema.Time()),
        sa.Column("outage_since", schema.Time()),
        sa.Column("recovered_at", schema.Time()),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_source_watches_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", name="pk_source_watches"),
    )
    op.create_table(
        "spools",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("spool_id", schema.Text(), nullable=False),
        sa.Column("waiting", sa.Integer(), nullable=False),
        sa.Column("dropped", sa.Integer(), nullable=False),
        sa.Column("observed_at", schema.Time(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_spools_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "spool_id", name="pk_spools"),
    )
    op.create_table(
        "syncs",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("request", schema.Text()),
        sa.Column("status", schema.Text()),
        sa.Column("error", schema.Text()),
        sa.Column("done", sa.Integer(), nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("started_at", schema.Time()),
        sa.Column("ended_at", schema.Time()),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_syncs_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", name="pk_syncs"),
    )
    op.create_table(
        "tokens",
        sa.Column("name", schema.Text(), nullable=False),
        sa.Column("digest", schema.Text(), nullable=False),
        sa.Column("permission", schema.Text()),
        sa.Column("source_id", schema.RowId),
        sa.Column("user_id", schema.RowId),
        sa.Column("created_at", schema.Time(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_tokens_source_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_tokens_user_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("name", name="pk_tokens"),
        sa.UniqueConstraint("digest", name="uq_tokens_digest"),
    )
    op.create_table(
        "unmatched_tags",
        sa.Column("warehouse_id", schema.RowId, nullable=False),
        sa.Column("tag", schema.Text(), nullable=False),
        sa.Column("candidates", schema.Json, nullable=False),
        sa.Column("last_seen_at", schema.Time(), nullable=False),
        sa.Column("stored_at", schema.Time(), nullable=False),
        sa.ForeignKeyConstraint(
            ["warehouse_id"], ["warehouses.id"], name="fk_unmatched_tags_warehouse_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("warehouse_id", "tag", name="pk_unmatched_tags"),
    )
    op.create_table(
        "waiting_queries",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("activity", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_waiting_queries_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_waiting_queries"),
    )
    op.create_index("ix_waiting_queries_source_id_id", "waiting_queries", ["source_id", "id"])
    op.create_table(
        "ways",
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("way", schema.Text(), nullable=False),
        sa.Column("heard_at", schema.Time(), nullable=False),
        sa.Column("complete_at", schema.Time()),
        sa.Column("interval_s", sa.Float()),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_ways_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("source_id", "way", name="pk_ways"),
    )
    op.create_table(
        "dag_watches",
        sa.Column("dag_pk", schema.RowId, nullable=False),
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("plan", schema.Text(), nullable=False),
        sa.Column("changed_at", schema.Time()),
        sa.Column("due_at", schema.Time()),
        sa.ForeignKeyConstraint(["dag_pk"], ["dags.id"], name="fk_dag_watches_dag_pk", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_dag_watches_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("dag_pk", name="pk_dag_watches"),
    )
    op.create_index("ix_dag_watches_source_id_due_at", "dag_watches", ["source_id", "due_at"])
    op.create_table(
        "deadline_dags",
        sa.Column("dag_pk", schema.RowId, nullable=False),
        sa.Column("deadline_id", schema.RowId, nullable=False),
        sa.ForeignKeyConstraint(["dag_pk"], ["dags.id"], name="fk_deadline_dags_dag_pk", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["deadline_id"], ["deadlines.id"], name="fk_deadline_dags_deadline_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("dag_pk", "deadline_id", name="pk_deadline_dags"),
    )
    op.create_index("ix_deadline_dags_deadline_id", "deadline_dags", ["deadline_id"])
    op.create_table(
        "deadline_days",
        sa.Column("deadline_id", schema.RowId, nullable=False),
        sa.Column("due_at", schema.Time(), nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("opens_at", schema.Time()),
        sa.Column("status", schema.Text(), nullable=False),
        sa.Column("summary", schema.Text(), nullable=False),
        sa.Column("delivered_at", schema.Time()),
        sa.Column("expected_at", schema.Time()),
        sa.Column("earliest_at", schema.Time()),
        sa.Column("latest_at", schema.Time()),
        sa.Column("chance_of_miss", sa.Float()),
        sa.Column("path", schema.Json, nullable=False),
        sa.Column("alerting_since", schema.Time()),
        sa.Column("safe_since", schema.Time()),
        sa.Column("told_earliest_at", schema.Time()),
        sa.Column("told_latest_at", schema.Time()),
        sa.ForeignKeyConstraint(
            ["deadline_id"], ["deadlines.id"], name="fk_deadline_days_deadline_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("deadline_id", "due_at", name="pk_deadline_days"),
    )
    op.create_index("ix_deadline_days_is_open_deadline_id", "deadline_days", ["is_open", "deadline_id"])
    op.create_table(
        "odd_dags",
        sa.Column("dag_pk", schema.RowId, nullable=False),
        sa.Column("digest", schema.Text()),
        sa.Column("refusal", schema.Text()),
        sa.ForeignKeyConstraint(["dag_pk"], ["dags.id"], name="fk_odd_dags_dag_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("dag_pk", name="pk_odd_dags"),
    )
    op.create_table(
        "runs",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("dag_pk", schema.RowId, nullable=False),
        sa.Column("run_id", schema.Text(), nullable=False),
        sa.Column("source_id", schema.RowId, nullable=False),
        sa.Column("run_type", schema.Text()),
        sa.Column("state", schema.Text()),
        sa.Column("logical_date", schema.Time()),
        sa.Column("run_after", schema.Time()),
        sa.Column("queued_at", schema.Time()),
        sa.Column("started_at", schema.Time()),
        sa.Column("ended_at", schema.Time()),
        sa.Column("conf", schema.Json),
        sa.Column("is_complete", sa.Boolean(), nullable=False),
        sa.Column("first_seen_at", schema.Time(), nullable=False),
        sa.Column("sort_at", schema.Time(), nullable=False),
        sa.Column("hinted_state", schema.Text()),
        sa.Column("hinted_end", schema.Time()),
        sa.Column("overtaken_state", schema.Text()),
        sa.Column("is_active", sa.Boolean(), nullable=False),
        sa.Column("active_at", schema.Time(), nullable=False),
        sa.Column("stamp", schema.Json),
        sa.ForeignKeyConstraint(["dag_pk"], ["dags.id"], name="fk_runs_dag_pk", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["source_id"], ["sources.id"], name="fk_runs_source_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.UniqueConstraint("dag_pk", "run_id", name="uq_runs_dag_pk_run_id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_runs_dag_pk_sort_at_id", "runs", ["dag_pk", "sort_at", "id"])
    op.create_index("ix_runs_source_id_sort_at_id", "runs", ["source_id", "sort_at", "id"])
    op.create_index("ix_runs_state_source_id_sort_at_id", "runs", ["state", "source_id", "sort_at", "id"])
    op.create_table(
        "task_queries",
        sa.Column("dag_pk", schema.RowId, nullable=False),
        sa.Column("task_id", schema.Text(), nullable=False),
        sa.Column("digest", schema.Text(), nullable=False),
        sa.Column("origin", schema.Text(), nullable=False),
        sa.Column("warehouse_id", schema.RowId),
        sa.Column("sql", schema.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("reads", schema.Json, nullable=False),
        sa.Column("writes", schema.Json, nullable=False),
        sa.Column("error", schema.Text()),
        sa.Column("run_id", schema.Text()),
        sa.Column("last_seen_at", schema.Time(), nullable=False),
        sa.Column("stored_at", schema.Time(), nullable=False),
        sa.ForeignKeyConstraint(["dag_pk"], ["dags.id"], name="fk_task_queries_dag_pk", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["warehouse_id"], ["warehouses.id"], name="fk_task_queries_warehouse_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("dag_pk", "task_id", "digest", "origin", name="pk_task_queries"),
    )
    op.create_index("ix_task_queries_warehouse_id_error", "task_queries", ["warehouse_id", "error"])
    op.create_table(
        "tasks",
        sa.Column("id", schema.RowId, nullable=False),
        sa.Column("dag_pk", schema.RowId, nullable=False),
        sa.Column("task_id", schema.Text(), nullable=False),
        sa.Column("operator", schema.Text()),
        sa.Column("retries", sa.Integer()),
        sa.Column("retry_delay_s", sa.Float()),
        sa.Column("pool", schema.Text()),
        sa.Column("queue", schema.Text()),
        sa.Column("timeout_s", sa.Float()),
        sa.Column("trigger_rule", schema.Text()),
        sa.Column("is_mapped", sa.Boolean(), nullable=False),
        sa.Column("group_id", schema.Text()),
        sa.Column("downstream_task_ids", schema.Json, nullable=False),
        sa.Column("inlets", schema.Json, nullable=False),
        sa.Column("outlets", schema.Json, nullable=False),
        sa.Column("links", schema.Json, nullable=False),
        sa.Column("is_active", sa.Boolean(), nullable=False),
        sa.Column("active_at", schema.Time(), nullable=False),
        sa.Column("stamp", schema.Json),
        sa.ForeignKeyConstraint(["dag_pk"], ["dags.id"], name="fk_tasks_dag_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_tasks"),
        sa.UniqueConstraint("dag_pk", "task_id", name="uq_tasks_dag_pk_task_id"),
    )
    op.create_table(
        "outcomes",
        sa.Column("dag_pk", schema.RowId, nullable=False),
        sa.Column("task_id", schema.Text(), nullable=False),
        sa.Column("at", sa.Float(), nullable=False),
        sa.Column("run_pk", schema.RowId, nullable=False),
        sa.Column("due", sa.Float(), nullable=False),
        sa.Column("end", sa.Float(), nullable=False),
        sa.Column("is_failed", sa.Boolean(), nullable=False),
        sa.Column("is_flaky", sa.Boolean(), nullable=False),
        sa.Column("is_backfill", sa.Boolean(), nullable=False),
        sa.Column("duration_s", sa.Float()),
        sa.Column("queued_s", sa.Float()),
        sa.Column("map_index", sa.Integer(), nullable=False),
        sa.Column("try_number", sa.Integer()),
        sa.Column("instances", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["dag_pk"], ["dags.id"], name="fk_outcomes_dag_pk", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.id"], name="fk_outcomes_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("dag_pk", "task_id", "at", "run_pk", name="pk_outcomes"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_outcomes_run_pk", "outcomes", ["run_pk"])
    op.create_table(
        "stops",
        sa.Column("run_pk", schema.RowId, nullable=False),
        sa.Column("audit_id", schema.RowId, nullable=False),
        sa.Column("asked_at", schema.Time(), nullable=False),
        sa.Column("failed_the_run", sa.Boolean(), nullable=False),
        sa.Column("tries", schema.Json, nullable=False),
        sa.Column("unconfirmed", schema.Json, nullable=False),
        sa.Column("status", schema.Text(), nullable=False),
        sa.Column("message", schema.Text(), nullable=False),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.id"], name="fk_stops_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", name="pk_stops"),
    )
    op.create_table(
        "tries",
        sa.Column("run_pk", schema.RowId, nullable=False),
        sa.Column("task_id", schema.Text(), nullable=False),
        sa.Column("map_index", sa.Integer(), nullable=False),
        sa.Column("try_number", sa.Integer(), nullable=False),
        sa.Column("after_try", sa.Integer(), nullable=False),
        sa.Column("state", schema.Text()),
        sa.Column("queued_at", schema.Time()),
        sa.Column("started_at", schema.Time()),
        sa.Column("ended_at", schema.Time()),
        sa.Column("pool", schema.Text()),
        sa.Column("is_latest", sa.Boolean(), nullable=False),
        sa.Column("stamp", schema.Json),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.id"], name="fk_tries_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", "task_id", "map_index", "try_number", name="pk_tries"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "try_details",
        sa.Column("run_pk", schema.RowId, nullable=False),
        sa.Column("task_id", schema.Text(), nullable=False),
        sa.Column("map_index", sa.Integer(), nullable=False),
        sa.Column("try_number", sa.Integer(), nullable=False),
        sa.Column("error", schema.Text()),
        sa.Column("peak_memory_bytes", sa.BigInteger()),
        sa.Column("stamp", schema.Json),
        sa.Column("log", schema.Text()),
        sa.ForeignKeyConstraint(["run_pk"], ["runs.id"], name="fk_try_details_run_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_pk", "task_id", "map_index", "try_number", name="pk_try_details"),
    )
