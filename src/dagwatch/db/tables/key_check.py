"""Verification that all replicas of an installation use the same secret key."""

from sqlalchemy import Column, Integer, Table

from dagwatch.db.schema import Text, metadata

# A single row encrypted with the secret key. A process that cannot decrypt it has the wrong key.
key_check = Table(
    "key_check",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("ciphertext", Text, nullable=False),
)
