"""Backups and key rotation."""

from pathlib import Path

from dagwatch.db import backup
from dagwatch.db.key_rotation import reencrypt_all_secrets, reset_key
from dagwatch.services.access import Audit, Context, service


@service("can_admin")
def create_backup(context: Context, file: Path) -> None:
    backup.create_backup(context.db, file)


@service("can_admin", Audit("restore backup", ["file", "replace"]))
def restore_backup(context: Context, file: Path, replace: bool = False) -> None:
    """The backup replaces the audit log too, so the entry of a successful restore follows those of the backup."""
    backup.restore_backup(context.db, file, replace=replace)


@service("can_admin", Audit("rotate key", ["old_key_is_lost"]))
def rotate_key(context: Context, old_key_is_lost: bool = False) -> None:
    with context.write() as conn:
        (reset_key if old_key_is_lost else reencrypt_all_secrets)(conn)
