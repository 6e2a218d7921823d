"""Key rotation: re-encrypts every stored secret with the first configured key."""

import sqlalchemy as sa

from dagwatch.db.encryption import check_key, reencrypt_secret
from dagwatch.db.tables.alerts import channels
from dagwatch.db.tables.auth import users
from dagwatch.db.tables.inbox import inbox
from dagwatch.db.tables.key_check import key_check
from dagwatch.db.tables.odd import odd_platforms
from dagwatch.db.tables.query_history import warehouses
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import DagwatchError

ENCRYPTED_COLUMNS = (
    key_check.c.ciphertext,
    sources.c.credentials,
    channels.c.url,
    channels.c.secret,
    warehouses.c.secret,
    odd_platforms.c.token,
    inbox.c.ciphertext,
    users.c.oidc_refresh_token,
)


def reencrypt_all_secrets(conn: sa.Connection) -> None:
    check_key(conn)
    for column in ENCRYPTED_COLUMNS:
        for ciphertext in conn.scalars(sa.select(column).where(column != "").with_for_update()).all():
            try:
                new_ciphertext = reencrypt_secret(conn, ciphertext)
            except DagwatchError:
                # An unreadable inbox row is reported as a dead letter, and must not prevent the rotation.
                if column.table is inbox:
                    continue
                raise
            conn.execute(sa.update(column.table).where(column == ciphertext).values({column: new_ciphertext}))


def reset_key(conn: sa.Connection) -> None:
    """Switches to the configured key although it cannot decrypt the stored secrets, which must be entered again."""
    conn.execute(key_check.delete())
    conn.execute(inbox.delete())
    conn.execute(users.update().values(oidc_refresh_token=None))
    check_key(conn)
