"""The `dagwatch` command.

Each module in `commands` registers its commands on `app`, and imports features lazily so that --help is fast.
"""

import atexit
import gc
import importlib
import io
import pkgutil
import sys

from dagwatch.cli import commands
from dagwatch.cli.app import app
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.db.errors import get_driver_message, translate_database_error


def load_commands() -> None:
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")


def main() -> None:
    # Startup allocates many objects and no garbage. Collecting then and at exit is 25% of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    load_commands()
    try:
        app()
    except (DagwatchError, OSError) as error:
        sys.exit(f"Error: {error}")
    except Exception as error:
        if translated_error := translate_database_error(error):
            sys.exit(f"Error: {translated_error} ({get_driver_message(error)})")
        raise
