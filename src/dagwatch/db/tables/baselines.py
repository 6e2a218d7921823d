"""The line digests of the latest successful log of each task whose failure needed them for its diagnosis."""

from sqlalchemy import BigInteger, Column, Table

from dagwatch.db.schema import Json, Text, Time, foreign_key_column, metadata

log_baselines = Table(
    "log_baselines",
    metadata,
    foreign_key_column("dag_pk", "dags", primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("observed_at", Time, nullable=False),
    # The CRC-32 of `digests`, which shows without reading them whether a diagnosis is outdated.
    Column("checksum", BigInteger, nullable=False),
    Column("digests", Json, nullable=False),
)
