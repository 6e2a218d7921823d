"""The diagnosis of each try that has an error or a stored log."""

from sqlalchemy import Column, ForeignKeyConstraint, Integer, Table

from dagwatch.db.schema import Json, RowId, Text, metadata

_KEY_NAMES = ("run_pk", "task_id", "map_index", "try_number")

try_diagnoses = Table(
    "try_diagnoses",
    metadata,
    Column("run_pk", RowId, primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("map_index", Integer, primary_key=True),
    Column("try_number", Integer, primary_key=True),
    # The field_versions of the try_details row that was diagnosed. The diagnosis is outdated once they differ.
    Column("input_versions", Json),
    Column("diagnosis", Json, nullable=False),
    ForeignKeyConstraint(_KEY_NAMES, [f"try_details.{name}" for name in _KEY_NAMES], ondelete="CASCADE"),
)
