"""Generates random secrets, and the digests that are stored instead of them."""

import hashlib
from secrets import token_urlsafe


def generate_secret(prefix: str = "") -> str:
    return prefix + token_urlsafe(32)


def hash_secret(secret: str) -> str:
    # These secrets have 256 bits of entropy, so a slow password hash is unnecessary.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
