"""The audit log: the actor, action, target, time and result of each change."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from dagwatch.auth.changes import Change
from dagwatch.db.engine import Database
from dagwatch.db.tables.auth import audit_log
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.masking import mask_json, mask_text


@dataclass
class PendingEntry:
    """The entry of a change that is in progress."""

    actor: str
    action: str
    target: Mapping[str, Any]
    at: datetime
    # The result to record if the change succeeds.
    result: str = "done"
    # 0 until the entry is committed.
    id: int = 0
    changes: list[Change] = field(default_factory=list)

    @contextmanager
    def record_outcome(self, db: Database, *, commit_first: bool = False) -> Iterator[None]:
        """Record how the block ends, unless it has committed the entry with `open_transaction`.

        With `commit_first`, the entry is committed as "started" before the block, and updated after it.
        """
        if commit_first:
            self._commit(db, "started")
        try:
            yield
        except BaseException as error:
            if commit_first or not self.id:
                self.record_error(db, error)
            raise
        if commit_first or not self.id:
            self._commit(db, self.result)

    @contextmanager
    def open_transaction(self, db: Database) -> Iterator[sa.Connection]:
        with db.write() as conn:
            yield conn
            entry_id = self._save(conn, self.result)
        self.id = entry_id

    def record_error(self, db: Database, error: BaseException) -> None:
        self.changes = []
        # A change that has started may have had an effect. The message of an unexpected error may contain a secret.
        if isinstance(error, DagwatchError):
            self._commit(db, f"{'failed' if self.id or error.status >= 500 else 'refused'}: {error}")
        else:
            self._commit(db, "failed")

    def _commit(self, db: Database, result: str) -> None:
        with db.write() as conn:
            self.id = self._save(conn, result)

    def _save(self, conn: sa.Connection, result: str) -> int:
        if not self.id:
            return record_entry(conn, self.actor, self.action, self.target, result, self.at, self.changes)
        set_result(conn, self.id, result)
        return self.id


def record_entry(
    conn: sa.Connection,
    actor: str,
    action: str,
    target: Mapping[str, Any],
    result: str,
    now: datetime,
    changes: Sequence[Change] = (),
) -> int:
    """Return the new entry's id."""
    entry = {
        "at": now,
        "actor": actor,
        "action": action,
        "target": json.loads(_replace_surrogates(json.dumps(mask_json(dict(target)), ensure_ascii=False))),
        "result": _replace_surrogates(mask_text(result)),
        "changes": [change.model_dump() for change in changes] or None,
    }
    return int(conn.execute(audit_log.insert().values(entry).returning(audit_log.c.id)).scalar_one())


def set_result(conn: sa.Connection, entry_id: int, result: str) -> None:
    """Set the result of an entry that was written before its action ran."""
    conn.execute(
        audit_log.update().where(audit_log.c.id == entry_id).values(result=_replace_surrogates(mask_text(result)))
    )


def _replace_surrogates(text: str) -> str:
    """A rejected request or command may contain a lone surrogate, which cannot be stored."""
    return text.encode(errors="replace").decode()
