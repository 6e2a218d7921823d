from pathlib import Path

from dagwatch.cli.app import app
lazy from dagwatch.cli.context import open_context
lazy from dagwatch.services import maintenance


@app.command(name="backup")
def create_backup(file: Path) -> None:
    """Back up the database to a file. The server can keep running.

    The file does not contain the secret key, which a restore requires. Back up the key separately.

    Parameters
    ----------
    file
        The backup file to write.
    """
    maintenance.create_backup(open_context(), file)


@app.command(name="restore")
def restore_backup(file: Path, *, replace: bool = False) -> None:
    """Restore the database from a backup of either SQLite or PostgreSQL.

    Parameters
    ----------
    file
        A file that `dagwatch backup` wrote.
    replace
        Restore even if the database has sources or users. Its current contents are deleted.
    """
    maintenance.restore_backup(open_context(), file, replace=replace)


@app.command(name="rotate-key")
def rotate_key(*, old_key_is_lost: bool = False) -> None:
    """Re-encrypt every stored secret with a new key. Set DAGWATCH_SECRET_KEY to NEW,OLD first.

    Parameters
    ----------
    old_key_is_lost
        Switch to the current key without decrypting with the old one. Stored credentials must be entered again.
    """
    maintenance.rotate_key(open_context(), old_key_is_lost=old_key_is_lost)
