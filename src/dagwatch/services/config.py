"""Settings as a YAML file."""

from dagwatch.config.apply import apply_document
from dagwatch.config.export import export_document
from dagwatch.config.teams import describe_released_channels, list_team_channel_names
from dagwatch.config.yaml_loader import Document
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.services.access import Audit, Context, service


@service("can_admin", Audit("apply settings", ["file", "dry_run", "prune"]))
def apply_settings(
    context: Context, file: str, document: Document, dry_run: bool = False, prune: bool = False
) -> list[str]:
    """Return one line per change. `file` is the document's name in the audit log."""
    with context.write() as conn:
        acquire_lock(conn, Lock.SETTINGS)
        savepoint, team_channel_names = conn.begin_nested(), list_team_channel_names(conn)
        changes = apply_document(
            conn, document, context.now, prune=prune, record_changes=None if dry_run else context.record_changes
        )
        for name, description in describe_released_channels(conn, team_channel_names).items():
            changes.append(f"change channel {name}: {description}")
        if dry_run:
            savepoint.rollback()
            context.audit_entry.result = "Dry run. Nothing was changed."
    return changes


@service("can_admin")
def export_settings(context: Context) -> str:
    with context.db.read() as conn:
        return export_document(conn)
