"""The lineage graph. Each id is a hash of the row's natural key, so it can be computed without a lookup."""

from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, Table, text

from dagwatch.db.schema import Json, RowId, Text, Time, foreign_key_column, metadata

# A literal, because the planner does not use a partial index for a condition with a bind parameter.
IS_CROSS_DAG_EDGE = text("role = 'links'")


def _build_hash_id_column() -> Column[int]:
    return Column("id", RowId, primary_key=True, autoincrement=False)


def _build_not_null_index(column: str) -> Index:
    is_not_null = text(f"{column} IS NOT NULL")
    return Index(None, column, sqlite_where=is_not_null, postgresql_where=is_not_null)


nodes = Table(
    "lineage_nodes",
    metadata,
    _build_hash_id_column(),
    Column("kind", Text, nullable=False),
    # Datasets belong to no source.
    foreign_key_column("source_id", "sources", nullable=True),
    Column("namespace", Text),
    Column("name", Text, nullable=False),
    Column("dag_id", Text),
    Column("task_id", Text),
    # For a task: the node id of its DAG.
    Column("dag_node", BigInteger),
    # For an alias: the id of the canonical node.
    Column("canonical_id", BigInteger),
    # A hash of the name, used to look up a job's parent. Null for datasets.
    Column("name_hash", BigInteger),
    # Case is folded here because SQLite folds only ASCII.
    Column("search_text", Text, nullable=False),
    # Null while the node has only been referenced by other nodes, for example as a sensor's target.
    Column("known_since", Time),
    Column("retired_at", Time),
    # When each origin last declared this node's edges, and its recent successful runs. MessagePack.
    Column("reports", LargeBinary),
    _build_not_null_index("dag_node"),
    _build_not_null_index("canonical_id"),
    _build_not_null_index("name_hash"),
)

# One row per edge and origin. If a retired edge reappears, its previous time span is kept as a separate row.
edges = Table(
    "lineage_edges",
    metadata,
    _build_hash_id_column(),
    foreign_key_column("source_id", "sources"),
    # The DAG, task or job that the edge was declared or observed on.
    Column("owner_id", BigInteger, nullable=False, index=True),
    Column("from_id", BigInteger, nullable=False),
    Column("to_id", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("origin", Text, nullable=False),
    # The owner's list that contains the edge, such as "reads".
    Column("role", Text, nullable=False),
    Column("is_declared", Boolean, nullable=False),
    Column("is_fading", Boolean, nullable=False),
    Column("first_seen_at", Time, nullable=False),
    Column("last_seen_at", Time, nullable=False),
    Column("retired_at", Time),
    # The latest run in which the edge was observed, and when such a run last succeeded.
    Column("run", Text),
    Column("succeeded_at", Time),
    Column("evidence", Text),
    Index(None, "from_id", "retired_at"),
    Index(None, "to_id", "retired_at"),
    Index("ix_lineage_edges_links", "retired_at", sqlite_where=IS_CROSS_DAG_EDGE, postgresql_where=IS_CROSS_DAG_EDGE),
)

# The latest value of one attribute of a node or an edge, such as a dataset's columns or an edge's SQL.
details = Table(
    "lineage_details",
    metadata,
    Column("subject_id", BigInteger, primary_key=True),
    Column("name", Text, primary_key=True),
    foreign_key_column("source_id", "sources", nullable=True),
    Column("observed_at", Time, nullable=False),
    Column("value", Json, nullable=False),
    # For a dataset: the id of the source that reported the value. Unlike with `source_id`, the value outlives it.
    Column("reported_by", BigInteger),
)

# Two nodes that refer to the same dataset, according to a symlink or an alias rule.
alias_pairs = Table(
    "lineage_alias_pairs",
    metadata,
    Column("alias_id", BigInteger, primary_key=True),
    Column("target_id", BigInteger, primary_key=True, index=True),
    # 0 for a symlink.
    Column("rule_id", BigInteger, primary_key=True),
)

# An alias rule created by an administrator. Without names, it applies to every dataset in the namespace.
aliases = Table(
    "lineage_aliases",
    metadata,
    _build_hash_id_column(),
    Column("namespace", Text, nullable=False),
    Column("name", Text),
    Column("to_namespace", Text, nullable=False),
    Column("to_name", Text),
)

# Airflow's DAG runs by OpenLineage run id, for events that identify the run by that id only.
openlineage_runs = Table(
    "openlineage_runs",
    metadata,
    foreign_key_column("source_id", "sources", primary_key=True),
    Column("uuid", Text, primary_key=True),
    Column("dag_id", Text),
    Column("run_id", Text),
    Column("state", Text),
    Column("ended_at", Time),
    Column("task_states", Json),
    # Maps task id to [time, state], for tasks whose state was set manually.
    Column("marks", Json),
    Index(None, "source_id", "dag_id", "run_id"),
)
