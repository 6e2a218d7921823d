"""Finds the values that are bound to a secret-like name, in the syntax of any language or configuration format."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dagwatch.domain.masking.names import KEYWORD, NameKind, classify_name, is_property_word
from dagwatch.domain.masking.spans import Span, get_line_prefix
from dagwatch.domain.masking.values import (
    is_password_like,
    is_placeholder,
    is_secret_value,
    read_quoted_value,
    read_unquoted_value,
    read_value,
)

_MAX_NAME_CHARS = 100
# A longer value is always masked. Any other is searched for further names, so this limit keeps the cost linear.
_MAX_UNMASKED_CHARS = 500
_NAME_CHARS = re.compile(r"[\w.-]*")
_KEY_PURPOSE_BEFORE = re.compile(r"\b(?:api|access|secret|private|account|encryption|licen[cs]e) $", re.IGNORECASE)

# What can stand between a name and its value.
_OPERATOR = re.compile(
    r"""(?P<quote>["'`]{0,2})\]?"""
    r"""(?::[ ]?(?:str|bytes|[Ss]tring|SecretStr|Optional\[str\]|str\ \|\ None)(?=[ ]?=))?"""
    r"""[ \t]{0,80}(?P<operator>=>|:=|[=!]==?|\?=|=|:(?!:)|->(?=[ ]))(?:\s{0,80}(?=["'])|[ \t]{0,80})"""
)
# The name is that of an element, or the value of its attribute.
_XML_TAG_BEFORE = re.compile(r"""<(?:\w+:|\w+ (?:name|key)=["'])?\Z""")
_XML_CONTENT = re.compile(
    r"[\"']?(?: [^<>\n]{0,200})?>\s{0,80}"
    r"(?:<!\[CDATA\[(.{0,2000}?)\]\]>|([^<]{0,10000}?)\s{0,80}(?:</|\Z))"
)
_NEXT_ITEM = re.compile(r"""["']\s{0,80},\s{0,80}(?P<default>(?:default\w{0,9}|fallback)\s?=\s?)?""")
_OTHER_FIELD = r"""(?:["']?\w{1,20}["']?\s?[:=]\s?["']?\w{1,20}["']?[\s,]{1,80})?"""
_VALUE_FIELD = re.compile(
    rf"""["']?(?:</\w{{1,20}}>|>|:\s?\{{)?[\s,;]{{0,80}}{_OTHER_FIELD}(?:["'<]|--)?\w{{0,20}}?val(?:ue)?"""
    r"""(?:["']?\s?[:=]\s?|>|["'],\s?|(?<=--value)[ ])""",
    re.IGNORECASE,
)
_VALUE_FIELD_BEFORE = re.compile(
    r"""value["']?\s?[:=]\s?(["']?)([^\s"']{1,300})\1[\s,]{1,80}["']?(?:name|key)["']?\s?[:=]\s?["']?\Z""",
    re.IGNORECASE,
)
_PREPOSITION = re.compile(
    r"""[ \t]{1,80}(?:(?:for|of) (?:user )?\S{1,80}? ?(?:is |[:=] ?)"""
    r"""|(?:is|was|to|set to|as):? |[a-z]{2,12}(?:ed|en): |\| |<<< ?)?""",
    re.IGNORECASE,
)
# As in "ENV DB_PASSWORD x", "configure set secret_key x" and "log in with password x".
_DIRECTIVE_BEFORE = re.compile(r"\b(?:set|setx|setenv|ENV|ARG|define|with|using|and) \Z")
_DIRECTORY_BEFORE = re.compile(r"/[\w.-]+/\Z")
_NETRC_BEFORE = re.compile(r"\b(?:machine \S+|default) login \S+ \Z")
_END_OF_DIRECTIVE = re.compile(r"""[\r\n]|\Z| --| &&""")
# As in: user, password = "etl", "x"
_TUPLE_TARGET = re.compile(r"\W*\w+, ")
_CREDENTIAL_PAIR = re.compile(
    r"""(?:auth|login|credentials?)["']?\s?[=:]?\s?[(\[]\s{0,80}"""
    r"""(?:["'][^"'\n]{0,100}["']|[\w.]{1,60}),\s{0,80}(?=b?["'])"""
)
_IDENTIFIED_BY = re.compile(r"identified\s{1,9}(?:with\s\S{1,40}\s)?(?:by|as)\s{1,9}(?:password\s|values\s)?")

# The forms of a value.
_AUTH_SCHEME = re.compile(r"(?:bearer|basic|token|digest|negotiate|ntlm|api-?key|key|oauth|splunk|ssws|bot) +", re.I)
_WRAPPER_CALL = re.compile(
    r"(?:Secret\w{0,9}|str|Some|[\w.]{0,20}(?:b64decode|quote|quote_plus))?\(\s{0,80}(?=b?[\"'])"
)
_CODE_REFERENCE = re.compile(
    r"""(?:await )?(?:[A-Za-z_]\w{0,60}\.){0,9}[A-Za-z_]\w{0,60}[(\[]"""
    r"""(?:["')\n\\]|\w{1,60}(?:[=,.(]|[)\]](?![\w!@#$%])))"""
    r"""|(?:self|conn|connection|config|settings|args|os|var)\.[a-z_.]{1,60}(?![^\s,)])"""
)
_BLOCK_SCALAR = re.compile(r"[|>][+-]?\r?\n(([ ]+)\S.*(?:\n\2.*)*+)")
_LIST_ITEM_SEPARATOR = re.compile(r"""["']\s{0,80},\s{0,80}|\[\s{0,80}""")
_REST_OF_LINE = re.compile(r"(?:[ \t]++(?![#(-]|\S{0,60}[=:]|\w{1,60} =)[^\s\"'\\]++)*+")
_REST_OF_DSN_FIELD = re.compile(r"[^;=\n\"']{0,100}(?=;)")
_REST_OF_HEADER = re.compile(r"[^\r\n\"'\\]*")
_PROSE_WORD = re.compile(
    r"a|an|the|no|not|is|was|must|should|can|cannot|could|unable|please|for|to|in|at|error|failed|failure|invalid|expired"
    r"|missing|expected|required|empty|incorrect|wrong|denied|access|permission|authentication|connection|timeout|unknown|field"
    r"|value|input|str|string|success|ok|sorry|\w+(?:error|exception)",
    re.IGNORECASE,
)


class _Name(NamedTuple):
    text: str
    kind: NameKind
    start: int
    end: int
    # The text before the name on its line.
    prefix: str


def find_bound_values(text: str, lowercase_text: str) -> Iterator[Span]:
    position = 0
    while keyword := KEYWORD.search(lowercase_text, position):
        start, end = _find_name_bounds(text, keyword.start())
        position = max(end, keyword.end())
        if end - start > _MAX_NAME_CHARS:
            continue
        name = text[start:end]
        if name.lower() == "key" and (purpose := _KEY_PURPOSE_BEFORE.search(text, max(start - 12, 0), start)):
            start, name = purpose.start(), purpose[0] + name
        if kind := classify_name(name):
            for span in _find_values(text, _Name(name, kind, start, end, get_line_prefix(text, start))):
                # Names inside a masked value are skipped, so no part of the text is read repeatedly.
                position = max(position, span[1])
                yield span
    yield from _find_after_phrases(text, lowercase_text)


def _find_name_bounds(text: str, position: int) -> Span:
    before = _NAME_CHARS.match(text[max(position - _MAX_NAME_CHARS, 0) : position][::-1])
    after = _NAME_CHARS.match(text, position)
    assert before and after
    return position - before.end(), after.end()


def _find_after_phrases(text: str, lowercase_text: str) -> Iterator[Span]:
    """Finds passwords that only their position identifies: auth=("user", "x") and IDENTIFIED BY x."""
    for pattern, keywords in ((_CREDENTIAL_PAIR, ("auth", "login", "cred")), (_IDENTIFIED_BY, ("identified",))):
        position = 0 if any(keyword in lowercase_text for keyword in keywords) else len(text)
        while phrase := pattern.search(lowercase_text, position):
            span = read_quoted_value(text, phrase.end())
            if not span:
                span = read_unquoted_value(text, phrase.end())
                is_sql = text[phrase.start()].isupper() or "user " in get_line_prefix(lowercase_text, phrase.start())
                span = span if is_sql else (span[0], span[0])
            position = max(phrase.end(), span[1])
            if not is_placeholder(text[slice(*span)]):
                yield span


def _find_values(text: str, name: _Name) -> Iterator[Span]:
    if name.prefix.endswith("</") or name.text.endswith("."):
        return
    if name.kind is not NameKind.AMBIGUOUS:
        if field := _VALUE_FIELD.match(text, name.end):
            yield from _filter_secret(text, read_value(text, field.end()), name.kind)
            return
        if name.prefix.endswith(("'", '"', ": ", "=")) and (
            field := _VALUE_FIELD_BEFORE.search(text, max(name.start - 420, 0), name.start)
        ):
            yield from _filter_secret(text, field.span(2), name.kind)
    if operator := _OPERATOR.match(text, name.end):
        yield from _find_assigned_values(text, name, operator)
    elif _XML_TAG_BEFORE.search(name.prefix[-60:]):
        if content := _XML_CONTENT.match(text, name.end):
            yield from _filter_secret(text, content.span(content.lastindex or 0), name.kind)
    elif item := _NEXT_ITEM.match(text, name.end):
        yield from _find_next_item(text, name, item)
    elif text.startswith("(", name.end):
        is_setter = name.kind is NameKind.PASSWORD or re.search(r"(?:^|\.)(?:set|with)", name.text)
        if is_setter and (span := read_quoted_value(text, name.end + 1)):
            yield from _filter_secret(text, span, name.kind)
    elif preposition := _PREPOSITION.match(text, name.end):
        yield from _find_adjacent_value(text, name, preposition.end())


def _is_too_long(span: Span) -> bool:
    return span[1] - span[0] > _MAX_UNMASKED_CHARS


def _is_password_like(text: str, span: Span) -> bool:
    return _is_too_long(span) or is_password_like(text[slice(*span)])


def _filter_secret(text: str, span: Span, kind: NameKind) -> Iterator[Span]:
    start, end = span
    if scheme := _AUTH_SCHEME.match(text, start, end):
        start = scheme.end()
    if _is_too_long(span) or is_secret_value(text[start:end], kind):
        yield start, end


def _find_assigned_values(text: str, name: _Name, operator: re.Match[str]) -> Iterator[Span]:
    position = operator.end()
    if wrapper := _WRAPPER_CALL.match(text, position):
        position = wrapper.end()
    if span := read_quoted_value(text, position):
        if _TUPLE_TARGET.fullmatch(name.prefix) and (item := _NEXT_ITEM.match(text, span[1])):
            span = read_quoted_value(text, item.end()) or span
        if not _is_parser_message(name) or _is_password_like(text, span):
            yield from _filter_secret(text, span, name.kind)
    elif text.startswith(("['", '["', "[\n"), position):
        while (separator := _LIST_ITEM_SEPARATOR.match(text, position)) and (
            span := read_quoted_value(text, separator.end())
        ):
            yield from _filter_secret(text, span, name.kind)
            position = span[1]
    elif name.kind is not NameKind.AMBIGUOUS and (block := _BLOCK_SCALAR.match(text, position)):
        yield from _filter_secret(text, block.span(1), name.kind)
    elif not _CODE_REFERENCE.match(text, position):
        yield from _find_unquoted_value(text, name, operator)


def _is_parser_message(name: _Name) -> bool:
    return name.text.lower() == "token" and bool(
        re.search(r"(?i)(?:expected|unknown|unrecognized|near|at) $", name.prefix)
    )


def _find_unquoted_value(text: str, name: _Name, operator: re.Match[str]) -> Iterator[Span]:
    position, is_colon = operator.end(), operator["operator"] == ":"
    if operator[0].startswith("= ") and re.match(r"[\w-]+=", text[position : position + 60]):
        # The value is empty, and the next setting follows.
        return
    if scheme := _AUTH_SCHEME.match(text, position):
        position = scheme.end()
    start, end = read_unquoted_value(text, position)
    value = text[start:end]
    if name.text.lower().endswith("cookie") and "=" in value:
        end = _extend_span(_REST_OF_HEADER, text, end)
    elif _is_too_long((start, end)):
        pass
    elif (
        not is_secret_value(value, name.kind)
        # A keyword argument that passes a variable of the same name.
        or (value == name.text and text.startswith((",", ")"), end))
        # The working directory, unless it is a field of an ODBC connection string.
        or (name.text in ("PWD", "OLDPWD") and value.startswith("/") and not name.prefix.endswith(";"))
        or (is_colon and not scheme and not operator["quote"] and _is_prose(name, value, operator[0]))
    ):
        return
    elif name.prefix.endswith("/") and name.kind is NameKind.TOKEN and "/" in value:
        # A segment of a path, such as a partition.
        end = start + value.index("/")
        if is_placeholder(text[start:end]):
            return
    elif name.prefix.rstrip().endswith(";") and not is_colon:
        end = _extend_span(_REST_OF_DSN_FIELD, text, end)
    elif not name.prefix.strip(" \t-") and operator[0].endswith(" "):
        end = _extend_span(_REST_OF_LINE, text, end)
    yield start, end


def _extend_span(pattern: re.Pattern[str], text: str, end: int) -> int:
    match = pattern.match(text, end)
    return match.end() if match else end


def _is_prose(name: _Name, value: str, separator: str) -> bool:
    """Returns whether "name: value" is part of a message, as in "Failed to refresh token: connection refused"."""
    if name.text == "PASS" or _DIRECTORY_BEFORE.search(name.prefix) or _PROSE_WORD.fullmatch(value[:100].rstrip(".:")):
        return True
    is_in_sentence = separator != ":" and name.prefix.endswith(" ") and name.prefix[-2:-1].isalpha()
    if is_in_sentence and value.isdigit() and len(value) <= 3:
        return True
    return is_in_sentence and name.kind is NameKind.TOKEN and name.text.isalpha() and not is_password_like(value)


def _find_next_item(text: str, name: _Name, item: re.Match[str]) -> Iterator[Span]:
    """Handles ["--password", "x"] and option("password", "x"), which a list of column names resembles."""
    if not (span := read_quoted_value(text, item.end())):
        return
    value = text[slice(*span)]
    if name.text.startswith("-"):
        is_bound = not value.startswith("--")
    else:
        is_pair = name.prefix.endswith(("('", '("')) and text.startswith(")", span[1] + 1)
        is_bound = bool(item["default"]) or (is_pair and not classify_name(value[:_MAX_NAME_CHARS]))
    if is_bound or _is_password_like(text, span):
        yield from _filter_secret(text, span, name.kind)


def _find_adjacent_value(text: str, name: _Name, position: int) -> Iterator[Span]:
    """Handles a value after white space: --password x, PASSWORD 'x' and "the token is x"."""
    is_adjacent = text[name.end : position].isspace()
    is_flag = is_adjacent and name.text.startswith("-")
    if name.prefix.endswith("/"):
        return
    if span := read_quoted_value(text, position):
        # In a message, a quoted word after "token" or "secret" is usually its name.
        is_keyword = is_adjacent and (name.text.isupper() or not name.text.isalpha())
        is_bound = name.kind is NameKind.PASSWORD or is_keyword
    elif (name.kind is NameKind.AMBIGUOUS and not is_flag) or _CODE_REFERENCE.match(text, position):
        return
    else:
        span = read_unquoted_value(text, position)
        value = text[slice(*span)]
        is_other_syntax = value.startswith(("-", "|", "<", ">")) or ("=" in value.rstrip("=") and not is_flag)
        if is_other_syntax and not _is_too_long(span):
            return
        is_directive = is_adjacent and _DIRECTIVE_BEFORE.search(name.prefix) and _END_OF_DIRECTIVE.match(text, span[1])
        is_netrc = name.text == "password" and _NETRC_BEFORE.search(name.prefix)
        is_usage = value == name.text.strip("-").replace("-", "_").upper()
        is_word = is_usage or _PROSE_WORD.fullmatch(value[:100]) or is_property_word(value[:100])
        is_bound = bool(is_flag or is_directive or is_netrc) and not is_word
    if is_bound or _is_password_like(text, span):
        yield from _filter_secret(text, span, name.kind)
