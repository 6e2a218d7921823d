"""Rewrites a normalized statement into one that sqlglot can parse and that references the same tables."""

import re
from collections.abc import Callable

from dagwatch.domain.sql.commands import SQL_NAME
from dagwatch.domain.sql.dialects import ANSI, GENERIC

# A ? is a redacted number, unless it is one of PostgreSQL's JSON operators.
_NUMBER_PLACEHOLDER = re.compile(
    r"""("[^"]*+"|`[^`]*+`|'\?')|\b[xbq]'\?'|(?<!@)\?(?![|&]\s*(?:'|array)|\s*'\?')""", re.I
)
_SPACES = re.compile(r"""("[^"]*+"|`[^`]*+`)|\s{2,}|[^\S ]""")
_PARENS = r"\((?:[^()]++|\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\))*+\)"
_CREATE = (
    r"^CREATE\s+((?:\w+\s+){0,5}?)(TABLE|VIEW)\s+((?:IF\s+NOT\s+EXISTS\s+)?" + SQL_NAME + rf")\s*+({_PARENS})?(?!\s*\()"
)
_CREATE_AS = re.compile(rf"{_CREATE}(?:{_PARENS}|[^(])*?\bAS\b(?=[\s(]*+(?:SELECT|WITH|VALUES|TABLE)\b)", re.I)
_CREATE_WITHOUT_QUERY = re.compile(
    rf"{_CREATE}(?!.*\b(?:SELECT|CLONE|EXECUTE|(?<!STORED )AS|LIKE|COPY(?! GRANTS))\b).*", re.I | re.S
)
_LIKE = re.compile(rf"[(,]\s*(LIKE\s+{SQL_NAME})", re.I)
_INSERT_TEMPLATE = r"INSERT INTO \1 VALUES (1)"
# Syntax that sqlglot does not support in some dialects. The rewrites preserve all table references.
_REWRITES = [
    (re.compile(pattern, re.I | re.S), replacement)
    for pattern, replacement in (
        (r"^(INSERT|REPLACE|UPDATE|DELETE)(?: (?:(?:LOW|HIGH)_PRIORITY|DELAYED|QUICK|IGNORE)\b)+", r"\1"),
        (r"\bIDENTIFIER ?\( ?'([^'?]+)' ?\)", r"\1"),
        (r"^REPLACE (?=TABLE|VIEW)", "CREATE "),
        (r"^(?:REPLACE|UPSERT)\s+(?:INTO\s+)?", "INSERT INTO "),
        (r"^EXPLAIN\s+(?:ANALY[SZ]E\s+(?:VERBOSE\s+)?|\([^()]*\bANALY[SZ]E\b(?!\s+(?:false|off))[^()]*\)\s*)", ""),
        (r"^DECLARE\s+\w+\s+[\w\s]{0,40}?CURSOR\b[\w ]{0,80}? FOR ", ""),
        (rf"^UNLOAD\s*({_PARENS})\s*TO\b.*", r"SELECT * FROM \1 AS unloaded"),
        (rf"^COPY\s+({SQL_NAME}\s*(?:\([^()]*\))?\s*(?:FROM|TO))\s+(?:'|STDIN|STDOUT|PROGRAM).*", r"COPY \1 '?'"),
        (rf"^LOAD\s+(?:DATA|XML)\b.*?\b(?:INTO|OVERWRITE(?! INTO\b))\s+(?:TABLE\s+)?({SQL_NAME}).*", _INSERT_TEMPLATE),
        (r"^(COPY INTO )\w+:(?='\?')", r"\1"),
        (rf"^COPY INTO ({SQL_NAME})(?: ?\([^()]*\))?(?: FROM ?(?:[@']|\w+:')| \w+ ?=|$).*", _INSERT_TEMPLATE),
        (
            rf"^(?:IMPORT (?:EXTERNAL )?TABLE|RESTORE(?: TABLE)?(?= \S+ (?:TO|VERSION|TIMESTAMP) )) ({SQL_NAME}).*",
            _INSERT_TEMPLATE,
        ),
        (rf"^EXPORT TABLE ({SQL_NAME}).*", r"SELECT * FROM \1"),
        (rf"^BULK\s+INSERT\s+({SQL_NAME})\s+FROM\b.*", _INSERT_TEMPLATE),
        (rf"^REFRESH\s+MATERIALIZED\s+VIEW\s+(?:CONCURRENTLY\s+)?({SQL_NAME}).*", _INSERT_TEMPLATE),
        (rf"^ALTER\s+TABLE\s+({SQL_NAME})\s+APPEND\s+FROM\s+({SQL_NAME}).*", r"INSERT INTO \1 TABLE \2"),
        (rf"^ALTER\s+TABLE\s+({SQL_NAME})\s+DELETE\b.*?\bWHERE\b", r"DELETE FROM \1 WHERE"),
        (rf"^ALTER TABLE ({SQL_NAME}) UPDATE (?=\S+ ?=)", r"UPDATE \1 SET "),
        (
            rf"^ALTER TABLE ({SQL_NAME}) (?:EXCHANGE|REPLACE|ATTACH) PARTITION\b.* (?:WITH TABLE|FROM) "
            rf"({SQL_NAME}).*",
            r"INSERT INTO \1 TABLE \2",
        ),
        (
            rf"^ALTER TABLE ({SQL_NAME}) (?:SWITCH\b.*? TO|MOVE PARTITION\b.*? TO TABLE) ({SQL_NAME}).*",
            r"INSERT INTO \2 TABLE \1",
        ),
        (r"^ALTER\s+VIEW\b(?=.*\bAS[\s(]+(?:SELECT|WITH)\b)", "CREATE VIEW"),
        (r"\b(?:DEEP|SHALLOW)\s+CLONE\b", "CLONE"),
        (
            rf"^(CREATE (?:\w+ ){{0,3}}?)(?:SNAPSHOT )?(TABLE (?:IF NOT EXISTS )?{SQL_NAME} CLONE {SQL_NAME}).*",
            r"\1\2",
        ),
        (
            r"^(CREATE (?:OR REPLACE )?(?:\w+ )?)RECURSIVE (VIEW (?:[\w.]+\.)?(\w+)) ?(\([^()]*\)) AS\b(.*)",
            r"\1\2 AS WITH RECURSIVE \3 \4 AS (\5) SELECT * FROM \3",
        ),
        (
            r"^((?:WITH|SELECT)\b.*?)(?<!INSERT)(?<!MERGE) INTO (?:[@:]\w+(?: ?, ?[@:]\w+)*"
            r"|(?:OUT|DUMP)FILE\b.*?(?= FROM\b|$))",
            r"\1",
        ),
        (r"(\bUSING\s*\((?!\s*(?:SELECT|TABLE)\b)[\w\s,]+\))\s+AS\s+\w+", r"\1"),
        (r"\bOVERRIDING\s+(?:SYSTEM|USER)\s+VALUE\b", ""),
        (r"\bWITH\s+(?:(?:NO\s+)?DATA|NO\s+SCHEMA\s+BINDING|(?:\w+\s+)?CHECK\s+OPTION|READ\s+ONLY)$", ""),
        (r"\bWHERE\s+CURRENT\s+OF\s+\w+", ""),
    )
]
_TSQL_REWRITES = (
    (r"\b(UPDATE|DELETE|INSERT|MERGE) TOP ?\([^()]*\)(?: PERCENT)?", r"\1"),
    (r"\bWITH ?\( ?(?:\w*LOCKX?|READ\w+|SERIALIZABLE)\b[\w ,]*\)", ""),
    (rf"\bDELETE FROM ({SQL_NAME}) FROM\b", r"DELETE \1 FROM"),
    (r"[-+*/]=", "="),
    (r"\bOPENROWSET ?\( ?BULK\b", "OPENROWSET("),
    (rf" OPTION ?{_PARENS}$", ""),
)
_HIVE_REWRITES = (
    (r"\b(DIRECTORY(?: '\?')?) USING \w+(?: OPTIONS ?\([^()]*\))?", r"\1"),
    (r"(\bPARTITION ?\([^()]*\)) IF NOT EXISTS\b", r"\1"),
    (r"\btable_changes ?\( ?'([^'?]+)'[^()]*\)", r"\1"),
    (rf"^(?:APPLY CHANGES|AUTO CDC) INTO ({SQL_NAME}) (FROM .*?) KEYS\b.*", r"INSERT INTO \1 SELECT * \2"),
)
_BACKTICK_REWRITES = (("`", '"'),)
_REWRITES_BY_DIALECT: dict[str, tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...]] = {
    "bigquery": (
        (rf"^LOAD DATA \w+ TEMP(?:ORARY)? TABLE ({SQL_NAME}).*", r"CREATE TEMP TABLE \1"),
        (r" AS REPLICA OF ", " AS SELECT * FROM "),
        (rf"\bWITH CONNECTION {SQL_NAME}", ""),
        (r"^CREATE (?:OR REPLACE )?MODEL\b", "CREATE TABLE"),
    ),
    "clickhouse": (
        (rf" ON CLUSTER (?:'\?'|{SQL_NAME})| SYNC$", ""),
        (rf"^INSERT INTO (?:TABLE )?({SQL_NAME})(?: ?\([^()]*\))? (?:FORMAT|FROM INFILE)\b.*", _INSERT_TEMPLATE),
    ),
    "mysql": (
        (r"^DELETE FROM ([^()]+?) USING (?!\()", r"DELETE \1 FROM "),
        (r"^DELETE [^()]+? FROM\b", lambda match: match[0].replace(".*", "")),
        (r"^(CREATE\b.*?) (?:IGNORE|REPLACE) (?=SELECT\b|AS\b)", r"\1 "),
    ),
    "snowflake": ((r"""\b(FROM|JOIN|USING) @(?:"[^"]*"|[^\s,()"])+(?: ?\( ?\w+ ?=>[^()]*\))?""", r"\1 @stage"),),
    "oracle": ((r"(?<!THEN) DELETE WHERE\b", " AND"),),
    "redshift": ((r" REMOVE DUPLICATES$", " WHEN MATCHED THEN DELETE"),),
    **dict.fromkeys(("tsql", "fabric"), _TSQL_REWRITES),
    **dict.fromkeys(("hive", "spark", "databricks"), _HIVE_REWRITES),
    **dict.fromkeys((GENERIC, ANSI, "athena"), _BACKTICK_REWRITES),
}
_KEYWORDS = (
    "SELECT|FROM|JOIN|INTO|TABLE|WHERE|GROUP\\s+BY|HAVING|QUALIFY|WINDOW|ORDER\\s+BY|LIMIT|OFFSET|FETCH|FOR|UNION"
    "|INTERSECT|EXCEPT|MINUS|RETURNING|ON|USING|INSERT|UPDATE|DELETE|MERGE|TRUNCATE|CREATE|ALTER|DROP|EXEC|EXECUTE|CALL"
)
# Expressions up to the next clause, without a top-level query. A trailing operator means truncation and does not match.
_EXPRESSIONS = (
    rf"""(?:\s*+(?:IS\s+(?:NOT\s+)?DISTINCT\s+FROM|"[^"]*+"|`[^`]*+`|(?!(?:{_KEYWORDS})\b)\w++|{_PARENS}|[^\w\s()]))++"""
    r"""(?<=[\w)\]'"`*])\s*+"""
)
_CLAUSE = re.compile(
    rf"\b(?:(SELECT)\b{_EXPRESSIONS}(?=FROM\b|INTO\b)"
    rf"|(WHERE|HAVING|QUALIFY|ORDER\s+BY|GROUP\s+BY|RETURNING|VALUES)\b{_EXPRESSIONS}(?![(]))",
    re.I,
)
_QUERY_KEYWORD = re.compile(r"\b(?:SELECT|TABLE)\b", re.I)
_INSERTED_COLUMNS = re.compile(rf"(\bINSERT\s+INTO\s+{SQL_NAME}\s*)\((?!\s*(?:SELECT|WITH|TABLE)\b)[^()]*\)", re.I)


def rewrite_statement(statement: str, dialect: str) -> str:
    # The patterns assume single spaces, and long runs of whitespace would make them slow.
    statement = _SPACES.sub(lambda match: match[1] or " ", statement)
    for dialect_pattern, dialect_replacement in _REWRITES_BY_DIALECT.get(dialect, ()):
        statement = re.sub(dialect_pattern, dialect_replacement, statement, flags=re.I)
    for pattern, replacement in _REWRITES:
        statement = pattern.sub(replacement, statement)
    return statement


def fill_placeholders(statement: str) -> str:
    """Replaces the placeholders of redacted numbers with 1, so that the statement parses."""
    return _NUMBER_PLACEHOLDER.sub(lambda match: match[1] or "1", statement)


def remove_expressions(statement: str) -> str:
    """Replaces expressions that contain no subquery. They reference no table, and sqlglot may not support them."""

    def replace_clause(match: re.Match[str]) -> str:
        keyword = match[1] or match[2]
        clause_body = match[0].removeprefix(keyword)
        return keyword + (
            _CLAUSE.sub(replace_clause, clause_body)
            if _QUERY_KEYWORD.search(clause_body) or clause_body.count("'") % 2
            else " (1) "
        )

    return _CLAUSE.sub(replace_clause, _INSERTED_COLUMNS.sub(r"\1 ", statement))


def remove_table_options(statement: str) -> str:
    """Removes storage options from CREATE statements. They are vendor-specific and do not affect lineage."""
    if not (match := _CREATE_AS.match(statement) or _CREATE_WITHOUT_QUERY.match(statement)):
        return statement
    modifiers, kind, name, columns = match.groups()
    prefix = f"CREATE {'TEMPORARY' if re.search('TEMP|VOLATILE', modifiers, re.I) else ''} {kind} {name}"
    if query := statement[match.end() :]:
        column_list = columns if re.fullmatch(r"\([\w\s,]+\)", columns or "") else ""
        return f"{prefix} {column_list} AS {query}"
    if not columns and "EXTERNAL" not in modifiers.upper():
        return statement
    return f"{prefix} ({', '.join(like_clauses)})" if (like_clauses := _LIKE.findall(columns or "")) else prefix
