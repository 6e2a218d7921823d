"""Normalizes SQL by removing literals and comments: a string becomes '?' and a number becomes ?.

This runs on every row of a query history and must handle SQL that no parser accepts, so it uses one
regular expression, built from sqlglot's tokenizer settings for the dialect.
"""

import re
from functools import cache

lazy from sqlglot import Dialect

from dagwatch.domain.masking.sql import mask_sql
from dagwatch.domain.sql.dialects import ANSI, GENERIC, resolve_dialect

_NUMBER = (
    r"(?<![\w$@#])(?<![\w\]`\"]\.)"
    r"(?:0[xXbBoO][\da-fA-F_]++|\d++(?:_\d{3})*+(?:\.\d*+)?(?:[eE][+-]?\d++)?(?i:bd|[lsydf])?)(?!\w)"
    r"|%(?:\(\w+\))?s\b"
)
_VALUE = r"(?:(?:'\?'|-?\?|\$\d+|NULL|TRUE|FALSE|DEFAULT)(?:::\w+)?)"
_ROW = rf"\(\s*+{_VALUE}(?:\s*+,\s*+{_VALUE})*+\s*+\)"
_MULTI_ROW_VALUES = re.compile(rf"(VALUES\s*+{_ROW})(?:\s*+,\s*+{_ROW})++", re.I)
_MULTI_ITEM_IN_LIST = re.compile(rf"(\bIN\s*+\(\s*+{_VALUE})(?:\s*+,\s*+{_VALUE})++", re.I)
# Passwords and inline data, which are not string literals.
_UNQUOTED_VALUES = re.compile(
    r"(\bIDENTIFIED\s+BY\s+|\bPASSWORD\s*=\s*(?=\"))(?:\"[^\"]*\"|[^\s;']+)"
    r"|(\bFORMAT\s+(?:CSV|TSV|TabSeparated|JSON)\w*\s+(?!SETTINGS\b|COMPRESSION\b|[,);]|WITH\b)(?=\S)|\bSTDIN\s*;\s*\n).+",
    re.I | re.S,
)

# Near these keywords, a string may be an identifier or SQL. Checking for them first keeps other statements fast.
_SPECIAL_CASE_KEYWORDS = (
    "identifie",
    "table(",
    "table (",
    "table_changes",
    "search_path",
    "set schema",
    "sp_rename",
    "unload",
    "password",
    "format",
    "stdin",
)
_BEFORE_NAME = re.compile(
    r"(?:\b(?:IDENTIFIER|TABLE|TABLE_CHANGES)\s*\(|\bsearch_path\s*(?:TO|=)[^;\n]*|\bSET\s+SCHEMA|\bsp_rename\b[^;\n]*)\s*\Z",
    re.I,
)
_NAME_LITERAL = re.compile(r"'[\w$.,\"`\[\] ]+'")
_BEFORE_QUERY = re.compile(r"\bUNLOAD\s*\(\s*\Z", re.I)
_BEFORE_TABLE = re.compile(r"(?:\.|\b(?:FROM|JOIN|INTO|TABLE|UPDATE|VIEW|USING|EXISTS)\s+)\Z", re.I)
_AFTER_NAME = re.compile(r"\.|\s+AS\s*\(", re.I)


def remove_literals(sql: str, dialect: str | None) -> str:
    """
    >>> remove_literals("DELETE FROM t2 WHERE id IN (1, 2) AND name = 'Ann' -- why", "postgres")
    "DELETE FROM t2 WHERE id IN (?) AND name = '?'"
    """
    return normalize_sql(sql, resolve_dialect(dialect))[0]


def normalize_sql(sql: str, dialect: str) -> tuple[str, list[str]]:
    comments = []
    lowercase_sql = sql.lower()
    has_special_keyword = any(map(lowercase_sql.__contains__, _SPECIAL_CASE_KEYWORDS))

    def replace_token(match: re.Match[str]) -> str:
        token_kind = match.lastgroup
        if token_kind == "number":
            return "?"
        if token_kind == "text":
            return _redact_special_string(match, dialect) if has_special_keyword else "'?'"
        if token_kind == "comment":
            comments.append(match[0])
            return " "
        if token_kind == "name":
            return match[0] if dialect != GENERIC or _is_unambiguous_identifier(match) else '"?"'
        # The statement was truncated inside a literal. The unclosed quote prevents it from parsing as complete.
        return "'?"

    normalized_sql = _compile_lexer(dialect).sub(replace_token, sql)
    if "values" in lowercase_sql:
        normalized_sql = _MULTI_ROW_VALUES.sub(r"\1", normalized_sql)
    if "in (" in lowercase_sql or "in(" in lowercase_sql:
        normalized_sql = _MULTI_ITEM_IN_LIST.sub(r"\1", normalized_sql)
    if has_special_keyword:
        normalized_sql = _UNQUOTED_VALUES.sub(_redact_unquoted_value, normalized_sql)
    # Airflow reads a .sql template as plain UTF-8, so the SQL that a task reports can start with U+FEFF.
    return mask_sql(normalized_sql.replace("\0", "").strip("; \t\r\n\ufeff")), comments


def _redact_unquoted_value(match: re.Match[str]) -> str:
    if match[1]:
        return match[1] + "?"
    is_inline_data = match[2][0] in "sS" or match.string.lstrip()[:6].upper() == "INSERT"
    return match[2] if is_inline_data else match[0]


def _get_preceding_text(match: re.Match[str]) -> str:
    return match.string[max(match.start() - 200, 0) : match.start()]


def _redact_special_string(match: re.Match[str], dialect: str) -> str:
    if _NAME_LITERAL.fullmatch(match[0]) and _BEFORE_NAME.search(_get_preceding_text(match)):
        return match[0]
    if _BEFORE_QUERY.search(_get_preceding_text(match)):
        text = match[0]
        query = text.strip("$") if text[0] == "$" else re.sub(r"['\\](')|\\(\\)", r"\1\2", text[1:-1])
        return "'?'" if "unload" in query.lower() else normalize_sql(query, dialect)[0]
    return "'?'"


def _is_unambiguous_identifier(match: re.Match[str]) -> bool:
    """Double quotes delimit strings in some dialects, so in the generic dialect only the context can decide."""
    return match[0][0] != '"' or bool(
        _AFTER_NAME.match(match.string, match.end()) or _BEFORE_TABLE.search(_get_preceding_text(match))
    )


@cache
def _compile_lexer(dialect: str) -> re.Pattern[str]:
    tokenizer_class = Dialect.get_or_raise("" if dialect in (GENERIC, ANSI) else dialect).tokenizer_class
    identifier_quotes = [
        (delimiter, delimiter) if isinstance(delimiter, str) else delimiter for delimiter in tokenizer_class.IDENTIFIERS
    ]
    quotes = [
        delimiter
        for delimiter in ("'''", '"""', "'", '"')
        if delimiter in tokenizer_class.QUOTES and delimiter not in tokenizer_class.IDENTIFIERS
    ]
    line_comment_prefixes = [delimiter for delimiter in tokenizer_class.COMMENTS if isinstance(delimiter, str)]

    string_patterns = []
    if dialect == "oracle":
        string_patterns.append(r"(?<=[qQ])'(?:\[.*?\]|\{.*?\}|\(.*?\)|<.*?>|(?P<mark>[^\s\[{(<]).*?(?P=mark))'")
    if dialect in ("spark", "databricks"):
        string_patterns.append(r"""(?<=\b[rR])(?:'[^']*+'|"[^"]*+")""")
    if dialect == "snowflake":
        string_patterns.append(r"(?<=\w:)//[^\s;)]++")  # Snowflake accepts unquoted URLs.
    for quote in quotes:
        if len(quote) == 3:
            string_patterns.append(rf"{quote}(?:\\.|(?!{quote}).)*+{quote}")
        elif "\\" in tokenizer_class.STRING_ESCAPES and dialect != "athena":
            string_patterns.append(_build_escaped_string_pattern(quote))
        elif dialect == "oracle":
            string_patterns.append(r"(?<![qQ])'(?:[^']++|'')*+'")
        elif dialect == GENERIC:
            # The end of a string that contains \' depends on the dialect, and a quote inside a word may be part of a
            # dialect-specific comment. In both cases, the rest of the statement is redacted.
            string_patterns.append(r"(?<!\w\w)'(?:[^'\\]++|''|\\(?!'))*+'")
        else:
            string_patterns += [r"(?<=\b[eE])" + _build_escaped_string_pattern(quote), r"(?<!\b[eE])'(?:[^']++|'')*+'"]
    unclosed_patterns: list[str] = list(quotes)
    if tokenizer_class.HEREDOC_STRINGS or dialect in ("snowflake", GENERIC):
        tag = "" if dialect == "snowflake" else r"(?:[^\W\d]\w*+)?"
        string_patterns.append(rf"(?<![\w$])(?P<dollars>\${tag}\$).*?(?P=dollars)")
        unclosed_patterns.append(rf"(?<![\w$])\${tag}\$")

    block_comment = r"/\*.*?\*/"
    for _ in range(3 if tokenizer_class.NESTED_COMMENTS else 0):
        block_comment = rf"/\*(?:[^/*]++|(?>{block_comment})|(?!\*/|/\*).)*+\*/"
    identifier_patterns = [
        rf"{re.escape(start)}[^{re.escape(end)}]*+(?:{re.escape(end)}|\Z)" for start, end in identifier_quotes
    ]
    if dialect == GENERIC:
        identifier_patterns = [r'"(?:[^"\\]++|""|\\(?!"))*+"', "`[^`]*+`"]
        unclosed_patterns.append('"')
    if dialect in (ANSI, "athena"):
        identifier_patterns.append("`[^`]*+`")
    if dialect == "bigquery":
        identifier_patterns.append(r"(?<=\w-)\d[\w-]{0,30}+\.(?=[A-Za-z_`])")  # my-project-123.dataset
    line_comment = "|".join(re.escape(delimiter) for delimiter in line_comment_prefixes)
    return re.compile(
        r"""(?=[-/#'"`\[$%\d])"""
        rf"(?:(?P<name>{'|'.join(identifier_patterns)})|(?P<text>{'|'.join(string_patterns)})|(?P<number>{_NUMBER})"
        rf"|(?P<comment>(?<!:)(?:{line_comment})[^\n\r]*+|{block_comment}|/\*.*)|(?P<unclosed>(?:{'|'.join(unclosed_patterns)}).*))",
        re.S,
    )


def _build_escaped_string_pattern(quote: str) -> str:
    return rf"{quote}(?:[^{quote}\\]++|\\.|{quote}{quote})*+{quote}"
