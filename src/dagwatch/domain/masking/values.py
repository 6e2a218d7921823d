"""Reads the value that starts at a position of a text, and judges whether it can be a secret."""

import re

from dagwatch.domain.masking.names import NameKind
from dagwatch.domain.masking.spans import Span, get_line_prefix

# Longer values are not references, words or paths, so they need no inspection.
_MAX_INSPECTED_CHARS = 500

_OPENING_QUOTE = re.compile(r"""(?:[rbufRBUFEN]{1,2}|@)?("{3}|'{3}|(?:""|'')(?=\w)|["'`]|\$\$(?=[^\s$]{1,200}\$\$))""")
_QUOTED_CONTENT = {
    **{quote: re.compile(rf"(?:[^{quote}\\\r\n]++|\\.?|{quote}{quote}|(?<=\w){quote}(?=\w))*+") for quote in "\"'`"},
    **{quote: re.compile(rf"(?:(?!{re.escape(quote)}).)*+") for quote in ('""', "''", "$$")},
    **{quote: re.compile(rf"(?:(?!{quote}).)*+", re.DOTALL) for quote in ('"""', "'''")},
}
_AFTER_CLOSING_QUOTE = re.compile(r"[\s)\]},;+%.]|\Z")
_BEFORE_OPENING_QUOTE = re.compile(r"(?:^|[\s(\[{=,:+])[rbf]{0,2}\Z")
_BRACED_VALUE = re.compile(
    r"\{\{.{0,200}?\}\}|\$\([^()\n]{0,200}\)"
    r"|\$?\{(?![\"'\s\\])(?:[^{}\n]|\}\}){0,200}\}(?![\w{])"
)
# Punctuation ends a value only where the next field starts, because a password can contain it.
_UNQUOTED_VALUE = re.compile(
    r"""(?:[^\s"'`\\,;&<]++|["'`](?=\w)|\\(?![nrt"'\\\s]|u00)|<(?!/|br\b)"""
    r"""|(?!;\w{1,20}(?: \w{1,20}){1,2}=)[,;&](?![\s"'\\]|\Z|&|(?:amp;)?[\w.-]{1,60}[=:]))++"""
)
_PLACEHOLDER = re.compile(
    r"""
      \*+(?:~[0-9a-f]{8})? | '?\?'? | x{3,} | \.{3} | [-=:|>(\[{]{1,2} | \[\] | \{\} | \(\)
    | none | null | nil | true | false | yes | no | undefined | \[?(?:redacted|masked|hidden|filtered|secure)\]?
    | <[a-z_ -]+> | <[\w.]+\ object\b.* | %(?:\(\w+\))?s | \$\d | \$\(.*\)
    | \W?(?:\$\{[\w.:\[\]]+\}\W?)+ | \$?\{\{[^;]*\}\} | \{%.*%\}
    | \{(?:\d?|[a-z_.]+\d?(?:[\[(].*[\])])?)\} | (?-i:\$(?:[A-Z_]+\d?|[a-z]+_[a-z_0-9]+)|%[A-Z_]+%)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PATH = re.compile(
    r"(?:~|\.\.?|/(?:home|opt|etc|var|usr|tmp|run|root|mnt|srv|app|data|keys?|secrets?|Users))(?:/[\w.@-]*)+"
    r"|[\w./-]+\.(?:json|pem|p8|p12|key|ya?ml|txt|csv|py)|arn:aws\S+"
)
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_IDENTIFIER_OR_VERSION = re.compile(r"[a-z0-9]+(?:[_./-]+[a-z0-9]+)+|v?\d+\.\d.*|.*\d{4}-\d\d-\d\d.*|.*://.*|[-(\[<].*")
_GENERATED_VALUE = re.compile(r"[\w+/=.~%-]{10,}")
_MIXED_CASE_AND_DIGITS = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[A-Za-z0-9!#$%&*+@]{8,}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def read_quoted_value(text: str, position: int) -> Span | None:
    """Returns the content of the string at `position`. A truncated string ends with its line."""
    opening = _OPENING_QUOTE.match(text, position)
    if not opening:
        return None
    quote, start = opening[1], opening.end()
    if len(quote) == 1 and _AFTER_CLOSING_QUOTE.match(text, start) and _is_inside_string(text, position, quote):
        # The quote closes an enclosing string, as in input("Password: ").
        return start, start
    content = _QUOTED_CONTENT[quote].match(text, start)
    assert content
    return content.span()


def _is_inside_string(text: str, position: int, quote: str) -> bool:
    before, separator, _ = get_line_prefix(text, position).rpartition(quote)
    return bool(separator and _BEFORE_OPENING_QUOTE.search(before[-3:]))


def read_unquoted_value(text: str, position: int) -> Span:
    if (braced := _BRACED_VALUE.match(text, position)) is not None:
        return braced.span()
    match = _UNQUOTED_VALUE.match(text, position)
    value = match[0] if match else ""
    if not any(bracket in value for bracket in "([{<"):
        value = value.rstrip(")]}>")
    return position, position + len(value)


def read_value(text: str, position: int) -> Span:
    return read_quoted_value(text, position) or read_unquoted_value(text, position)


def is_placeholder(value: str) -> bool:
    """Returns whether `value` is empty, already masked, a constant such as None, or a template variable."""
    value = value.strip()
    return not value or (len(value) <= _MAX_INSPECTED_CHARS and bool(_PLACEHOLDER.fullmatch(value)))


def is_secret_value(value: str, kind: NameKind) -> bool:
    """Returns whether `value` must be masked, given that it is bound to a name of `kind`."""
    if is_placeholder(value) or (len(value) <= _MAX_INSPECTED_CHARS and _PATH.fullmatch(value)):
        return False
    if kind is NameKind.AMBIGUOUS:
        return is_generated(value) or bool(_MIXED_CASE_AND_DIGITS.fullmatch(value))
    return kind is NameKind.PASSWORD or not (len(value) <= 2 or (value.isdigit() and len(value) <= 4))


def is_password_like(value: str) -> bool:
    """Returns whether `value` is unlike a word, an identifier or a path. This decides where the syntax does not."""
    value = value[:_MAX_INSPECTED_CHARS].rstrip(".:!?")
    if len(value) < 6 or " " in value or is_placeholder(value) or _PATH.fullmatch(value):
        return False
    if _IDENTIFIER_OR_VERSION.fullmatch(value):
        return value[0].isalnum() and is_generated(value)
    return any(map(str.isalpha, value)) and (bool(re.search(r"[\d!#$%^&*+]|@(?!.*\.)", value)) or is_generated(value))


def is_generated(value: str) -> bool:
    """Returns whether `value` looks like a random key."""
    value = value[:_MAX_INSPECTED_CHARS]
    if (
        not _GENERATED_VALUE.fullmatch(value)
        or _PATH.fullmatch(value)
        or re.search(r"\d{4}-\d\d-\d\d|\.[a-z]{2,7}$", value)
    ):
        return False
    return bool(_UUID.fullmatch(value)) or any(map(_is_random_run, _ALPHANUMERIC_RUN.findall(value)))


def _is_random_run(run: str) -> bool:
    """A word with a numeric suffix, or in camel case, changes its character class less often than random text."""
    if not run.isalpha():
        return len(re.findall(r"\d+|\D+", run)) >= 3
    return len(run) >= 16 and len(re.findall(r"[A-Z]+", run)) * 4 >= len(run)
