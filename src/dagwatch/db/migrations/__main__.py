"""`python -m dagwatch.db.migrations "Add a column"` generates the next revision from the table definitions."""

import sys
import tempfile
from pathlib import Path

from alembic import command

from dagwatch.db import tables  # noqa: F401
from dagwatch.db.engine import open_database
from dagwatch.db.migrations import HEAD_REVISION, build_alembic_config
from dagwatch.settings import Settings

with tempfile.TemporaryDirectory() as home, open_database(Settings(home=Path(home), database_url=None)).write() as conn:
    command.revision(build_alembic_config(conn), sys.argv[1], autogenerate=True, rev_id=f"{int(HEAD_REVISION) + 1:04}")
