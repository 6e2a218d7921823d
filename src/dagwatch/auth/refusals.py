"""Audits refused authentication. Anyone can cause these entries, so their size and number are bounded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from dagwatch.auth.audit import record_entry
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.db.tables.auth import audit_log
from dagwatch.domain.errors import DagwatchError

# A name that is not an account's is never stored, because it may be a password that was typed in the wrong field.
UNKNOWN_ACTOR = "(unknown user)"
MAX_CONSECUTIVE_ENTRIES = 20
WINDOW = timedelta(hours=1)
MAX_REASON_CHARS = 500


@dataclass
class Attempt:
    """An attempt to authenticate. `actor` and `action` are refined once the account is known."""

    action: str
    target: Mapping[str, Any]
    at: datetime
    actor: str = UNKNOWN_ACTOR


@contextmanager
def audit_refusal(db: Database, attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except DagwatchError as error:
        record_refusal(db, attempt, error)
        raise


def record_refusal(db: Database, attempt: Attempt, error: DagwatchError) -> None:
    """After MAX_CONSECUTIVE_ENTRIES refusals of an actor within WINDOW, only count the attempt in the latest entry."""
    with db.write() as conn:
        acquire_lock(conn, Lock.SIGN_IN_ATTEMPTS)
        query = sa.select(audit_log).filter_by(actor=attempt.actor).order_by(audit_log.c.id.desc())
        refusals = [
            row
            for row in conn.execute(query.limit(MAX_CONSECUTIVE_ENTRIES))
            if row.at > attempt.at - WINDOW and row.result.startswith("refused") and "address" in row.target
        ]
        if len(refusals) < MAX_CONSECUTIVE_ENTRIES:
            result = f"refused: {str(error)[:MAX_REASON_CHARS]}"
            record_entry(conn, attempt.actor, attempt.action, attempt.target, result, attempt.at)
        else:
            latest = refusals[0]
            target = latest.target | {"further_attempts": latest.target.get("further_attempts", 0) + 1}
            conn.execute(audit_log.update().where(audit_log.c.id == latest.id).values(target=target))
