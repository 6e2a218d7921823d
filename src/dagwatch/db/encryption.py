"""Encryption of stored secrets that Dagwatch must be able to decrypt."""

import base64
import hashlib
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from sqlalchemy import Connection, select

from dagwatch.db.statements import build_insert
from dagwatch.db.tables.key_check import key_check
from dagwatch.domain.errors import DagwatchError
from dagwatch.settings import Settings


def load_keys(settings: Settings) -> MultiFernet:
    """The first of the comma-separated keys encrypts; all of them decrypt."""
    keys = (
        settings.secret_key.get_secret_value()
        if settings.secret_key
        else _read_or_create_key_file(settings.home / "secret.key")
    )
    digests = (hashlib.sha256(key.strip().encode()).digest() for key in keys.split(","))
    return MultiFernet([Fernet(base64.urlsafe_b64encode(digest)) for digest in digests])


def _read_or_create_key_file(path: Path) -> str:
    if not path.exists():
        # Hard-linking a complete file is atomic, so processes that start concurrently read the same key.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            file.write(secrets.token_urlsafe(32))
            file.flush()
            path.hardlink_to(file.name)
    return path.read_text()


def get_keys(conn: Connection) -> MultiFernet:
    keys: MultiFernet = conn.get_execution_options()["keys"]
    return keys


def check_key(conn: Connection) -> None:
    """Raises unless a configured key is the one that this database was first used with or last rotated to."""
    if conn.scalar(select(key_check.c.id)) is None:
        ciphertext = get_keys(conn).encrypt(b"").decode()
        conn.execute(build_insert(conn, key_check).values(id=1, ciphertext=ciphertext).on_conflict_do_nothing())
    try:
        get_keys(conn).decrypt(conn.execute(select(key_check.c.ciphertext)).scalar_one())
    except InvalidToken:
        raise DagwatchError(
            "This database's secrets are encrypted with another key. Set DAGWATCH_SECRET_KEY to that key, which is in "
            "secret.key in the first DAGWATCH_HOME. If it is lost, run `dagwatch rotate-key --old-key-is-lost`."
        ) from None


def encrypt_secret(conn: Connection, secret: str) -> str:
    check_key(conn)
    return get_keys(conn).encrypt(secret.encode()).decode()


def decrypt_secret(conn: Connection, ciphertext: str) -> str:
    return _decrypt_bytes(conn, ciphertext).decode()


def reencrypt_secret(conn: Connection, ciphertext: str) -> str:
    return get_keys(conn).encrypt(_decrypt_bytes(conn, ciphertext)).decode()


def _decrypt_bytes(conn: Connection, ciphertext: str) -> bytes:
    try:
        return get_keys(conn).decrypt(ciphertext)
    except InvalidToken:
        raise DagwatchError(
            "A stored secret was encrypted with another key. Restore DAGWATCH_SECRET_KEY, or enter the secret again."
        ) from None
