"""Splits a normalized script into simple statements. Every branch and loop body is assumed to execute."""

import re
from collections.abc import Iterator

from dagwatch.domain.sql.commands import SQL_NAME

_QUOTED = r""""[^"]*+"|`[^`]*+`|'[^']*+'"""
_DELIMITER_TOKENS = re.compile(rf"{_QUOTED}|[();]")
_TSQL_DELIMITER_TOKENS = re.compile(rf"{_QUOTED}|\[(?:[^\]]|\]\])*+\]?|[();]")
_BATCH_SEPARATORS = {
    dialect: re.compile(rf"^[ \t]*{token}[ \t\r;]*$", re.I | re.M)
    for dialect, token in (("tsql", r"GO(?: \?)?"), ("fabric", "GO"), ("oracle", "/"))
}
_DELIMITER = re.compile(r"^[ \t]*DELIMITER\b[ \t]*(\S*)[ \t\r]*$", re.I | re.M)
_PSQL = re.compile(r"^\\(?:(copy\b.*)|(?:echo|pset|set|timing|unset)\b.*)", re.I | re.M)
_ROUTINE = re.compile(
    r"(?:CREATE|ALTER(?=[\s\S]*\bAS\b))\s+"
    r"(?:(?:OR\s+\w+|TEMP|TEMPORARY|SECURE|\w*EDITIONABLE|AGGREGATE|TABLE(?=\s+FUNCTION\s)|DEFINER\s*=\s*\S+)\s+)*"
    r"(?:EVENT(?!\s+TABLE)|FUNCTION|PACKAGE|PROC|PROCEDURE|TRIGGER|TASK)\b",
    re.I,
)
_BEGIN = r"\bBEGIN\b(?!\s*$|\s+(?:TRAN|TRANSACTION|WORK|NAME|ISOLATION|READ|DEFERRED|IMMEDIATE|EXCLUSIVE|END)\b)"
_BLOCK_END = re.compile(r"END\b(?!\s+(?:IF|LOOP|WHILE|CASE|FOR|REPEAT)\b)", re.I)
# The label, keyword or condition that precedes the first statement of a block.
_BLOCK_HEADER = re.compile(
    rf"(?:\w+\s*:(?!=)|{_BEGIN}(?:\s+(?:ATOMIC|TRY)\b)?"
    r"|(?P<branch>(?:CATCH|ELSE|LOOP|REPEAT)\b|(?:IF|ELSE?IF|CASE|WHEN|EXCEPTION)\b.*?\bTHEN\b"
    r"|(?:WHILE|FOR)\b.*?\b(?:DO|LOOP)\b))\s*",
    re.I | re.S,
)
# These statements access tables only through parenthesized subqueries.
_CONTROL_STATEMENT = re.compile(
    r"(?:ASSERT|BREAK|CONTINUE|DECLARE(?!.{0,200}\bCURSOR\b.{0,100}\bFOR\s+(?:SELECT|WITH)\b)|EXIT|ITERATE|LEAVE|LET|NULL|OPEN|RAISE"
    r"|RAISERROR|RETURN|THROW|UNTIL|SET(?=.*\()|(?P<branch>IF|WHILE)|END\s+(?!TRANSACTION|WORK)\w+)\b|\w+\s*:=",
    re.I | re.S,
)
_QUERY_OR_PAREN = re.compile(rf"{_QUOTED}|(?P<query>\((?=\s*(?:SELECT|WITH)\b))|[()]", re.I)
_TSQL_KEYWORDS = re.compile(
    r"(?<![\w@#$.])(?:(?P<joiner>(?:UNION|ALL|EXCEPT|INTERSECT|AS|FOR|ON|OR|BULK|GRANT|REVOKE|DENY)\s+)?"
    r"(?P<word>ALTER|BEGIN|BULK\s+INSERT|CASE|COMMIT|CREATE|DECLARE|DELETE|DROP|ELSE|END|EXEC|EXECUTE|IF(?!\s+EXISTS\s+[^(\s])"
    r"|(?:OPEN|CLOSE|DEALLOCATE)(?=\s+\w+\s*$|\s+\w+\s+(?:FETCH|DEALLOCATE)\b)|FETCH(?=\s+(?:NEXT\s+)?FROM\b)"
    r"|INSERT|MERGE(?!\s+JOIN)|PRINT|RAISERROR|RETURN|ROLLBACK|SELECT|SET|THROW|TRUNCATE|UPDATE|USE|VALUES|WHILE"
    r"|WITH(?=\s+\w+\s*(?:\(_*\)\s*)?AS\s*\()))\b",
    re.I,
)
# For each keyword, the keywords that continue its statement instead of starting a new one.
_TSQL_CONTINUATION_KEYWORDS = {
    "WITH": ("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE"),
    "INSERT": ("SELECT", "VALUES", "EXEC", "EXECUTE"),
    "UPDATE": ("SET",),
}
_TSQL_OUTPUT = re.compile(
    rf"\bOUTPUT\s+(?:\$action|inserted\.|deleted\.).*?(?:\bINTO\s+(@?{SQL_NAME})(?:\s*\(_*\))?|(?=\b(?:FROM|WHERE|SELECT|VALUES)\b)|$)",
    re.I | re.S,
)


def split_script(normalized_sql: str, dialect: str) -> Iterator[str]:
    """Yields the statements that execute, skipping the bodies of routine definitions."""
    has_branched = False
    for batch in _split_batches(normalized_sql, dialect):
        for text, masked_text in _skip_routine_definitions(batch, dialect):
            start = 0
            while header := _BLOCK_HEADER.match(masked_text, start):
                has_branched |= bool(header["branch"])
                yield from _extract_subqueries(text[start : header.end()])
                start = header.end()
            text, masked_text = text[start:], masked_text[start:]
            if control := _CONTROL_STATEMENT.match(masked_text):
                has_branched |= bool(control["branch"])
                yield from _extract_subqueries(text)
            elif dialect in ("tsql", "fabric") and (output := _TSQL_OUTPUT.search(masked_text)):
                yield f"{text[: output.start()]} {text[output.end() :]}".strip()
                if output[1]:
                    yield f"INSERT INTO {text[output.start(1) : output.end(1)]} VALUES (?)"
            # A ROLLBACK after a branch is assumed to be error handling, and is skipped.
            elif text and not (has_branched and text[:8].upper() == "ROLLBACK"):
                yield text


def _split_batches(normalized_sql: str, dialect: str) -> list[str]:
    if dialect in ("postgres", "redshift"):
        return list(filter(None, _PSQL.split(normalized_sql)))
    if dialect != "mysql":
        return _BATCH_SEPARATORS[dialect].split(normalized_sql) if dialect in _BATCH_SEPARATORS else [normalized_sql]
    first_batch, *sections = _DELIMITER.split(normalized_sql)
    return [
        first_batch,
        *(
            part
            for delimiter, text in zip(sections[::2], sections[1::2], strict=True)
            for part in text.split(delimiter or ";")
        ),
    ]


def _skip_routine_definitions(batch: str, dialect: str) -> Iterator[tuple[str, str]]:
    depth, in_declare_section = 0, False
    for text, masked_text in _split_statements(batch, dialect):
        if not (depth or in_declare_section or _ROUTINE.match(masked_text)):
            yield text, masked_text
        elif dialect in _BATCH_SEPARATORS:
            # In these dialects, a routine definition extends to the end of its batch.
            return
        else:
            depth += len(re.findall(_BEGIN, masked_text, re.I)) - bool(_BLOCK_END.match(masked_text))
            in_declare_section = not depth and (
                in_declare_section or bool(re.search(r"\bAS\s+DECLARE\b", masked_text, re.I))
            )


def _split_statements(batch: str, dialect: str) -> Iterator[tuple[str, str]]:
    """Yields each statement, and a copy in which quoted and parenthesized text is masked with underscores."""
    is_tsql = dialect in ("tsql", "fabric")
    masked_parts, depth, position = [], 0, 0
    for token in (_TSQL_DELIMITER_TOKENS if is_tsql else _DELIMITER_TOKENS).finditer(batch):
        masked_parts.append("_" * (token.start() - position) if depth else batch[position : token.start()])
        depth = 0 if token[0] == ";" else max(depth - (token[0] == ")"), 0)
        masked_parts.append(token[0] if token[0] in "();" and not depth else "_" * len(token[0]))
        depth += token[0] == "("
        position = token.end()
    for segment in re.finditer(r"[^;]+", masked_text := "".join(masked_parts) + batch[position:]):
        start = segment.start()
        for end in [*(_find_tsql_statement_starts(masked_text, *segment.span()) if is_tsql else ()), segment.end()]:
            if text := batch[start:end].strip():
                yield text, masked_text[start:end].strip()
            start = end


def _find_tsql_statement_starts(masked_text: str, start: int, end: int) -> Iterator[int]:
    """T-SQL needs no semicolon between statements, except after a MERGE."""
    previous_keyword, case_depth = "", 0
    for match in _TSQL_KEYWORDS.finditer(masked_text, start, end):
        keyword = match["word"].upper()
        if keyword == "CASE" or case_depth:
            case_depth += (keyword == "CASE") - (keyword == "END")
        elif previous_keyword != "MERGE":
            is_set_option = previous_keyword == "SET" and (match["joiner"] or "").upper().startswith("ON")
            is_continuation = (
                (match["joiner"] and not is_set_option)
                or keyword in _TSQL_CONTINUATION_KEYWORDS.get(previous_keyword, ())
                or keyword == "VALUES"
            )
            if not is_continuation:
                yield match.start("word")
            previous_keyword = keyword


def _extract_subqueries(text: str) -> Iterator[str]:
    depth = start = 0
    for token in _QUERY_OR_PAREN.finditer(text):
        if depth:
            depth += (token[0] == "(") - (token[0] == ")")
            if not depth:
                yield text[start : token.start()].strip()
        elif token["query"]:
            depth, start = 1, token.end()
