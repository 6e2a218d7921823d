import os
from pathlib import Path

from dagwatch.cli.app import app
from dagwatch.cli.options import Flag
lazy from dagwatch.cli.context import open_context
lazy from dagwatch.config.yaml_loader import Document
lazy from dagwatch.services import config

PAST_TENSES = {"add": "Added", "change": "Changed", "remove": "Removed"}


@app.command(name="apply")
def apply_settings(file: Path, /, *, dry_run: Flag = False, prune: Flag = False) -> None:
    """Atomically apply sources, warehouses, teams, alert settings, deadlines, channels and routes from a YAML file.

    Parameters
    ----------
    file
        The YAML file, in UTF-8.
    dry_run
        Print the changes without applying them.
    prune
        Also remove the items that the file's lists omit. Sources are never removed.
    """
    document = Document(str(file), file.read_bytes(), os.environ)
    changes = config.apply_settings(open_context(), file.name, document, dry_run=dry_run, prune=prune)
    for change in changes:
        verb, _, item = change.partition(" ")
        print(f"Would {change}" if dry_run else f"{PAST_TENSES[verb]} {item}")
    if not changes:
        print("Nothing to change.")


@app.command(name="export")
def export_settings() -> None:
    """Print the settings as YAML for `apply`, without their secrets."""
    print(config.export_settings(open_context()), end="")
