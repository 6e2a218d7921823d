"""The context in which commands call services."""

import getpass
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from dagwatch.auth import users
from dagwatch.auth.principals import Principal
from dagwatch.db.engine import Database, open_database
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.permissions import PERMISSIONS
from dagwatch.services.access import Context
from dagwatch.settings import load_settings

# The page size with which a command lists every item.
NO_LIMIT = sys.maxsize


def open_context() -> Context:
    """The caller is the operating-system user, who can open the database and therefore has every permission."""
    return Context(_open_local_database(), Principal(_get_actor_name(), PERMISSIONS, is_local=True), datetime.now(UTC))


def _open_local_database() -> Database:
    """DAGWATCH_URL suggests that the user means a remote server, whose database this may not be."""
    settings = load_settings()
    if not os.environ.get("DAGWATCH_URL"):
        return open_database(settings)
    database_url = settings.database_url.get_secret_value() if settings.database_url else ""
    if database_url and not database_url.startswith("sqlite"):
        return open_database(settings)
    file = Path(database_url.partition(":///")[2].partition("?")[0]) if database_url else settings.home / "dagwatch.db"
    if file.exists():
        db = open_database(settings)
        with db.read() as conn:
            if users.has_served(conn):
                print(f"Using the local database {file}. This command ignores DAGWATCH_URL.", file=sys.stderr)
                return db
        db.close()
    raise DagwatchError(
        f"DAGWATCH_URL is set, but this command works on a database, not over HTTP, and no server has used {file}. "
        "Run the command on the server, or set DAGWATCH_HOME or DAGWATCH_DATABASE_URL as the server does. "
        "To start a new local installation, unset DAGWATCH_URL."
    )


def _get_actor_name() -> str:
    try:
        return f"{getpass.getuser()} on the command line"
    except KeyError, OSError:
        # Containers often run under a user id that has no name.
        return "the command line"
