"""Masks the secrets that remain in SQL after its literals were removed, such as the unquoted value of a SET."""

import re

from dagwatch.domain.masking.spans import replace_spans
from dagwatch.domain.masking.text import find_secrets

# In other statements, `token = other` compares or assigns columns, and lineage depends on it.
_SETTING_STATEMENT = re.compile(
    r"\s*+(?:SET|RESET|DEFINE|DECLARE|PRAGMA|CONN(?:ECT)?|ATTACH|GRANT|EXEC(?:UTE)?|\\\w+|!\w*"
    r"|(?:CREATE|ALTER)\b(?!(?:\s++\w++){0,5}?\s++(?:TABLE|VIEW|INDEX|FUNCTION|PROCEDURE|TRIGGER|TASK|POLICY)\b))\b",
    re.IGNORECASE,
)
# A semicolon directly followed by `name=` separates the fields of a connection string.
_STATEMENT = re.compile(r"""(?:[^;"]++|"[^"]*+"?|;(?=\w++=))++""")
_QUOTED_TEXT = re.compile(r""""([^"]*+)"|`([^`]*+)`|'([^']*+)'""")
_OPTION_VALUE = re.compile(r"\b(?:OPTIONS|CREDENTIALS|PROPERTIES|TBLPROPERTIES)\s*+=?\s*+\([^()]*+", re.IGNORECASE)
_IDENTIFIER = re.compile(r"[\w .?$-]*")


def mask_sql(sql: str) -> str:
    """
    >>> mask_sql("SET fs.s3a.secret.key=abc/def; UPDATE users SET password = new_password")
    'SET fs.s3a.secret.key=?; UPDATE users SET password = new_password'
    """
    return _STATEMENT.sub(lambda match: _mask_statement(match[0]), sql) if ";" in sql else _mask_statement(sql)


def _mask_statement(statement: str) -> str:
    if _SETTING_STATEMENT.match(statement):
        return _mask_values(statement)
    if statement.lstrip()[:4].upper() in ("CREA", "ALTE", "COPY"):
        statement = _OPTION_VALUE.sub(lambda match: _mask_values(match[0]), statement)
    if '"' in statement or "`" in statement or statement.count("'") > 2 * statement.count("'?'"):
        return _QUOTED_TEXT.sub(_mask_quoted_text, statement)
    return statement


def _mask_quoted_text(match: re.Match[str]) -> str:
    quote, content = match[0][0], match[0][1:-1]
    return match[0] if len(content) < 20 and _IDENTIFIER.fullmatch(content) else quote + _mask_values(content) + quote


def _mask_values(text: str) -> str:
    return replace_spans(text, find_secrets(text), lambda _: "?")
