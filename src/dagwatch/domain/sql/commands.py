"""Parses statements that contain no query. They are short and dialect-specific, so regular expressions are used."""

import re

from sqlglot import exp

from dagwatch.domain.sql.names import (
    SqlAnalysisError,
    check_table_count,
    get_sqlglot_dialect,
    normalize_case,
    parse_table_name,
)
from dagwatch.domain.sql.operations import Drop, Rename, SqlOperation, Swap, TableName, Transaction, Use

SQL_NAME = r"""(?:"[^"]*+"|`[^`]*+`|\[(?:[^\]]|\]\])*+\]|[\w$#.-])++"""

_OBJECT_KIND = (
    r"(?:(?:MATERIALIZED|DYNAMIC|EXTERNAL|FOREIGN|ICEBERG|SNAPSHOT|TEMPORARY)\s+)?(?:TABLE|VIEW)\s+(?:IF\s+EXISTS\s+)?"
)
_TRANSACTION = re.compile(
    r"(?:(?P<begin>BEGIN|START\s+TRANSACTION)|(?P<commit>COMMIT|END)|(?P<rollback>ROLLBACK|ABORT)|SAVEPOINT\s+(?P<mark>\S+))"
    r"\b(?:(?:\s+\w+)?\s+TO\s+(?:SAVEPOINT\s+)?(?P<back_to>\S+)|[\w\s,]*)",
    re.I,
)
_CALL = re.compile(r"(CALL|DO|EXEC|EXECUTE)\b", re.I)
_NO_LINEAGE_COMMAND = re.compile(
    r"(?:ADD|CLEAR|COMPUTE|COPY\s+FILES|DBCC|DENY|FLUSH|INVALIDATE|SYSTEM|UNDROP|WAITFOR"
    r"|CONVERT|DETACH|FSCK|REORG|REPAIR"
    r"|ALTER|ANALY[SZ]E|CHECKPOINT|CLOSE|CLUSTER|COMMENT|DEALLOCATE|DECLARE|DESC|DESCRIBE|DISCARD|DROP|EXPLAIN|FETCH"
    r"|GET|GRANT|LIST|LISTEN|LOCK|LS|MOVE|MSCK|NOTIFY|OPTIMIZE|PRAGMA|PREPARE|PRINT|PUT|REFRESH|REINDEX|RELEASE|REMOVE"
    r"|RESET|REVOKE|RM|SET|SHOW|UNCACHE|UNLISTEN|UNLOCK|UNSET|USE|VACUUM|UPDATE\s+STATISTICS"
    r"|CREATE(?:\s+(?!TABLE\b|VIEW\b)\w+){0,4}?\s+(?:AGGREGATE|DATABASE|DOMAIN|EXTENSION|FORMAT|FUNCTION|INDEX|INTEGRATION"
    r"|MACRO|OPERATOR|PIPE|POLICY|PROC|PROCEDURE|ROLE|RULE|SCHEMA|SEQUENCE|SERVER|STAGE|STATISTICS|STREAM|TASK|TRIGGER"
    r"|ALERT|CATALOG|DICTIONARY|SYNONYM|TAG|TYPE|USER|VOLUME|WAREHOUSE))\b",
    re.I,
)
_USE_DATABASE_DIALECTS = {"fabric", "redshift", "snowflake", "tsql"}


def parse_transaction_command(statement: str) -> Transaction | None:
    if not (match := _TRANSACTION.fullmatch(statement)):
        return None
    if match["begin"]:
        return Transaction("begin")
    if match["commit"]:
        return Transaction("commit")
    savepoint = (match["mark"] or match["back_to"] or "").strip('"').lower()
    return Transaction("rollback" if match["rollback"] else "savepoint", savepoint)


def parse_command(statement: str, dialect: str) -> list[SqlOperation] | None:
    """Returns None if the statement requires the sqlglot parser."""

    def match_statement(pattern: str) -> re.Match[str] | None:
        return re.match(pattern, statement, re.I | re.S)

    def parse_name(text: str) -> TableName:
        return parse_table_name(text, dialect)

    def build_rename(old_text: str, new_text: str) -> Rename:
        old_name, new_name = parse_name(old_text), parse_name(new_text)
        # In the three excluded dialects, an unqualified new name moves the table to the session's schema.
        if len(new_name.parts) == 1 and dialect not in ("mysql", "snowflake", "clickhouse"):
            new_name = TableName(old_name.parts[:-1] + new_name.parts, new_name.original_text)
        return Rename(old_name, new_name)

    if match_statement(r"[(\s]*(?:SELECT(?!\s+(?:pg_catalog\.)?set_config\('search_path')|INSERT|WITH|MERGE|DELETE)\b"):
        return None
    if match_statement("DROP|RENAME"):
        check_table_count(statement.count(","))
    if transaction := parse_transaction_command(statement):
        return [transaction]
    if match := match_statement(rf"DROP\s+{_OBJECT_KIND}({SQL_NAME}(?:\s*,\s*{SQL_NAME})*)"):
        return [Drop(parse_name(text)) for text in re.findall(SQL_NAME, match[1])]
    if match := match_statement(
        rf"ALTER\s+{_OBJECT_KIND}(?:ONLY\s+)?({SQL_NAME})\s+RENAME\s+(?:TO\s+|AS\s+)?({SQL_NAME})$"
    ) or match_statement(
        r"EXEC(?:UTE)?\s+(?:sys\.)?sp_rename\s+N?'([^'?]+)'\s*,\s*N?'([^'?]+)'(?:\s*,\s*N?'OBJECT')?$"
    ):
        return [build_rename(match[1], match[2])]
    if match_statement(r"RENAME\s"):
        return [
            build_rename(old_text, new_text)
            for old_text, new_text in re.findall(rf"[\s,]({SQL_NAME})\s+TO\s+({SQL_NAME})", statement, re.I)
        ]
    if match := match_statement(rf"ALTER\s+{_OBJECT_KIND}({SQL_NAME})\s+SET\s+SCHEMA\s+({SQL_NAME})$"):
        table, schema = parse_name(match[1]), parse_name(match[2])
        original_text = f"{schema.original_text}.{table.original_text.rpartition('.')[2]}"
        return [Rename(table, TableName(schema.parts + table.parts[-1:], original_text))]
    if match := match_statement(
        rf"(?:ALTER\s+{_OBJECT_KIND}|EXCHANGE\s+TABLES\s+)({SQL_NAME})\s+(?:SWAP\s+WITH|AND)\s+({SQL_NAME})"
    ):
        return [Swap(parse_name(match[1]), parse_name(match[2]))]
    if match := match_statement(rf"USE\s+(?:(DATABASE|CATALOG|SCHEMA)\s+)?({SQL_NAME})$"):
        return [_build_use_operation((match[1] or "").upper(), parse_name(match[2]).parts, dialect)]
    if match := match_statement(
        r"(?:SET\s+(?:SESSION\s+|(LOCAL)\s+)?(?:search_path\s*(?:TO\b|=)|SCHEMA\b)"
        r"|ALTER\s+SESSION\s+SET\s+CURRENT_SCHEMA\s*=|RESET\s+(?:search_path|ALL)\b)(.*)"
    ):
        return [Use(schemas=parse_search_path(match[2], dialect), is_transaction_local=bool(match[1]))]
    if match := match_statement(r"SELECT\s+(?:pg_catalog\.)?set_config\('search_path'\s*,\s*'([^']*)'\s*,\s*(true)?"):
        return [Use(schemas=parse_search_path(match[1], dialect), is_transaction_local=bool(match[2]))]
    if match := _CALL.match(statement):
        raise SqlAnalysisError(f"{match[1].upper()} runs code that is not in the statement")
    return [] if _NO_LINEAGE_COMMAND.match(statement) else None


def parse_search_path(text: str, dialect: str) -> tuple[str, ...]:
    names = (part.strip().strip("'") for part in text.split(","))
    return tuple(
        normalize_connection_name(name, dialect)
        for name in names
        if name.strip('"').lower() not in ("", "?", "$user", "default", "pg_catalog", "pg_temp")
    )


def normalize_connection_name(text: str, dialect: str) -> str:
    """Converts a connection's database or schema name to the dialect's letter case."""
    if dialect == "bigquery":
        return text
    is_quoted = text.startswith(get_sqlglot_dialect(dialect).IDENTIFIER_START)
    return normalize_case(exp.Identifier(this=text[1:-1] if is_quoted else text, quoted=is_quoted), dialect)


def _build_use_operation(kind: str, parts: tuple[str, ...], dialect: str) -> Use:
    if len(parts) > 1:
        return Use(parts[0], parts[1:2])
    if kind == "CATALOG" or (kind != "SCHEMA" and dialect in _USE_DATABASE_DIALECTS):
        return Use(parts[0])
    return Use(schemas=parts)
