"""Alembic's entry point. The caller passes the connection, already in a transaction."""

from alembic import context

from dagwatch.db.schema import metadata
from dagwatch.db.text_search import is_declared_object

# No batch mode: it drops and recreates a table, and on SQLite the drop would cascade to every row that refers to it.
context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    include_name=is_declared_object,
    user_module_prefix="schema.",
)
context.run_migrations()
