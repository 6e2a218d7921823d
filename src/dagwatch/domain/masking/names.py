"""Classifies the name of a variable, key, flag or header by the kind of secret that its value is."""

import re
from enum import Enum, auto
from functools import lru_cache


class NameKind(Enum):
    # Chosen by a person, so any word or number can be one.
    PASSWORD = auto()
    # Issued by a system. The same names also occur in prose, as in "unexpected token".
    TOKEN = auto()
    # A secret only if the value looks generated, as with `key` and `signature`.
    AMBIGUOUS = auto()


# Every name that `classify_name` accepts contains a match in its lowercase form.
KEYWORD = re.compile(
    r"p(?:ass|w|sw|sk|at(?![a-z]))|s(?:ecret|ig|as(?![a-z])|ess)|token|key|auth|c(?:red|ookie)|jwt|bearer|webhook"
)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEY_PURPOSES = (
    "api|access|secret|private|priv|account|fernet|auth|app|application|client|master|encryption|encrypt|decryption"
    "|crypto|aes|signing|hmac|licen[cs]e|subscription|shared|storage|service|admin|consumer|integration|ssh|deploy"
    "|functions|developer|security|sas|jwt"
)
_PASSWORD_WORD = re.compile(
    r"[a-z]*(?:passw(?:or)?ds?|passwort|passphrase|passcode|pwd|pswd?)|(?:db|root|bind|admin)?pw|psk"
)
_TOKEN_WORD = re.compile(
    rf"(?!lib)[a-z]*(?:secret|token|credentials?|(?:{_KEY_PURPOSES})keys?)"
    r"|(?:db|pg|ssh|(?:src|dest)?(?:store|key)|require|master|root|admin|user|smtp|s?ftp|mail|(?:my)?sql|proxy|bind|my)?pass"
    r"|creds|masterauth|authorization|jwt|bearer|cookies?"
)
_AMBIGUOUS_WORD = re.compile(r"key|o?auth|sig|signature|pat|sas|webhook|secrets|tokens|[a-z]*sess(?:ion)?id")
_KEY_PURPOSE = re.compile(_KEY_PURPOSES)
# After the keyword, these words name a property of the secret, or a file.
_PROPERTY_WORD = re.compile(
    r"(?:file|filename|path|dir|directory|name|id|arn|ref|type|kind|url|uri|endpoint|host|port|field|column|col|param"
    r"|var|variable|env|header|prefix|suffix|length|len|size|count|limit|usage|min|max|ttl|age|timeout|lifetime|time"
    r"|date|at|second|minute|day|version|format|method|mode|policy|scope|provider|backend|manager|class|location"
    r"|source|prompt|label|pattern|regex|error|exception|warning|status|state|stdin|command|cmd|helper|server|task|dag"
    r"|table|bucket|region|user|username|conn|algorithm|encryption|authentication|kwarg|fingerprint|test|spec)s?"
    r"|expir\w+|required|enabled|disabled|changed|updated|valid|invalid|failed|missing|denied|reset|rotation|refresh"
    r"|py|pyc|rb|js|ts|go|rs|java|scala|php|c|h|cc|cpp|o|sh|sql|txt|md|html|ya?ml|xml|csv|pem|enc|gpg"
)
# After the keyword, these words name a variant of the secret itself.
_VARIANT_WORD = re.compile(
    r"prod|production|dev|stage|staging|qa|uat|value|str|string|text|plain|raw|b|base|v|key|json|data|hash|old|new"
)
# Directly before the keyword, these words make the name a flag, a count, a function, an error or a cursor.
_NON_SECRET_PREFIX = re.compile(
    r"is|has|use|no|max|min|num|total|get|fetch|check|validate|verify|rotate|ask|prompt|allow|skip|show|hide|invalid"
    r"|expired|missing|bad|unexpected|unknown|empty|page|next|continuation|pagination|request|idempotency|cancellation"
    r"|eos|bos|pad|unk|sep|cls|first|second|single"
)
# Directly before an ambiguous keyword, these words make the value an identifier.
_IDENTIFIER_PREFIX = re.compile(
    r"public|pub|host|primary|foreign|unique|sort|partition|dist|cache|row|object|s|bucket|source|dest|destination"
    r"|file|group|join|lookup|hash|dedup|correlation|surrogate|business|natural|record|message|kms|xcom|task|run|job"
)


@lru_cache(maxsize=10_000)
def classify_name(name: str) -> NameKind | None:
    """
    >>> [classify_name(name) for name in ("max_tokens", "password_file", "partition_key")]
    [None, None, None]
    >>> [classify_name(name).name for name in ("PASSWORD_PROD", "x-api-key", "STRIPE_KEY")]
    ['PASSWORD', 'TOKEN', 'AMBIGUOUS']
    """
    words = [word.lower() for word in _WORD.findall(name)]
    kinds = {_classify_word(words, index, is_constant=name.isupper()) for index in range(len(words))}
    return next((kind for kind in NameKind if kind in kinds), None)


def _classify_word(words: list[str], index: int, *, is_constant: bool) -> NameKind | None:
    word, previous_word, suffix = words[index], words[index - 1] if index else "", words[index + 1 :]
    if _PASSWORD_WORD.fullmatch(word):
        kind = NameKind.PASSWORD
    elif _TOKEN_WORD.fullmatch(word) or (word in ("key", "keys", "tokens") and _KEY_PURPOSE.fullmatch(previous_word)):
        kind = NameKind.TOKEN
    elif _AMBIGUOUS_WORD.fullmatch(word):
        kind = NameKind.AMBIGUOUS
    else:
        return None
    if _NON_SECRET_PREFIX.fullmatch(previous_word):
        return None
    if kind is NameKind.AMBIGUOUS and _IDENTIFIER_PREFIX.fullmatch(previous_word):
        return None
    if (word, suffix) == ("secret", ["id"]):
        # A secret in Vault, and the name of one in AWS.
        return NameKind.AMBIGUOUS
    if is_constant and suffix == ["test"]:
        return kind
    if any(map(_PROPERTY_WORD.fullmatch, suffix)):
        return None
    if all(map(_VARIANT_WORD.fullmatch, suffix)) or (kind is NameKind.TOKEN and (is_constant or word == "key")):
        return kind
    return {NameKind.PASSWORD: kind, NameKind.TOKEN: NameKind.AMBIGUOUS}.get(kind)


def is_property_word(word: str) -> bool:
    """Returns whether `word` names a property of a secret, as "file" does in "password file"."""
    return bool(_PROPERTY_WORD.fullmatch(word.lower()))
