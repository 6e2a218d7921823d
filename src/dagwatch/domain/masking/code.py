"""Masks secrets in Python source. Only string literals and comments change, so the code still parses."""

import ast
import io
import re
import tokenize
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

from dagwatch.domain.masking.code_bindings import find_secret_literals
from dagwatch.domain.masking.spans import Span, replace_spans, split_spans_by_line
from dagwatch.domain.masking.text import find_secrets, mask_text, remove_control_sequences

_OPENING_QUOTE = re.compile(r"""[A-Za-z]*("{3}|'{3}|["'])""")
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError)
# Stands for an interpolated expression when the literal parts of a string are joined.
_INTERPOLATION = "{x}"

# The literal parts of a string, or of adjacent strings. None is an interpolated expression.
type _StringParts = list[Span | None]


def mask_code(code: str) -> str:
    """A file that does not parse is masked as text."""
    code = remove_control_sequences(code)
    text_spans = find_secrets(code)
    try:
        source = _Source(code)
    except _PARSE_ERRORS:
        return mask_text(code)
    # Outside a literal, what looks like a value is an expression.
    spans = [span for span in split_spans_by_line(code, text_spans) if source.is_in_literal(span)]
    for parts in (*source.strings, *_iter_concatenations(source)):
        spans += _find_string_secrets(code, parts)
    for node in find_secret_literals(source.tree):
        spans += source.get_literals(source.get_span(node))
    masked_code = replace_spans(code, spans)
    try:
        if masked_code != code:
            _parse_code(masked_code)
    except _PARSE_ERRORS:
        # A span ended inside an escape sequence.
        return replace_spans(code, [literal for span in spans for literal in source.get_literals(span)])
    return masked_code


def _parse_code(code: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


class _Source:
    """A parsed file, with the spans of the content of its string literals and comments."""

    def __init__(self, code: str) -> None:
        # The replacements keep every offset, and make the parser and the tokenizer agree on lines and columns.
        code = re.sub(r"\r(?!\n)", "\n", re.sub(r"\A\ufeff", "\f", code))
        code = re.sub(r"[^\x00-\x7f]", "_", code)
        self.tree = _parse_code(code)
        self._line_starts = [0, 0, *accumulate(len(line) + 1 for line in code.split("\n"))]
        self.strings: list[_StringParts] = [[]]
        self._literals: list[Span] = []
        with warnings.catch_warnings(action="ignore"):
            self._read_tokens(code)
        self._literals += [part for parts in self.strings for part in parts if part]
        self._literals.sort()

    def _read_tokens(self, code: str) -> None:
        parts = self.strings[0]
        # For each open f-string: its parts, and the depth of braces in it.
        open_strings: list[tuple[_StringParts, int]] = []
        literal_start = 0
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            if token.type in (tokenize.NL, tokenize.FSTRING_MIDDLE, tokenize.TSTRING_MIDDLE):
                continue
            if token.type == tokenize.COMMENT:
                self._literals.append((self._get_offset(*token.start) + 1, self._get_offset(*token.end)))
            elif token.type == tokenize.STRING:
                start, quote = self._get_offset(*token.start), _OPENING_QUOTE.match(token.string)
                assert quote
                parts.append((start + quote.end(), self._get_offset(*token.end) - len(quote[1])))
            elif token.type in (tokenize.FSTRING_START, tokenize.TSTRING_START):
                open_strings.append((parts, 0))
                literal_start = self._get_offset(*token.end)
            elif token.type in (tokenize.FSTRING_END, tokenize.TSTRING_END):
                parts = open_strings.pop()[0]
                parts.append((literal_start, self._get_offset(*token.start)))
            else:
                if open_strings and token.string in ("{", "}"):
                    outer_parts, depth = open_strings.pop()
                    if depth == 0:
                        outer_parts += (literal_start, self._get_offset(*token.start)), None
                    open_strings.append((outer_parts, depth + (1 if token.string == "{" else -1)))
                    literal_start = self._get_offset(*token.end)
                if parts:
                    self.strings.append(parts := [])

    def _get_offset(self, line_number: int, column: int) -> int:
        return self._line_starts[line_number] + column

    def get_span(self, node: ast.expr) -> Span:
        end = self._get_offset(node.end_lineno or 0, node.end_col_offset or 0)
        return self._get_offset(node.lineno, node.col_offset), end

    def get_literals(self, span: Span) -> list[Span]:
        """Returns the literals that overlap `span`."""
        first_index = bisect_right(self._literals, span[0], key=lambda literal: literal[1])
        return self._literals[first_index : bisect_left(self._literals, span[1], key=lambda literal: literal[0])]

    def is_in_literal(self, span: Span) -> bool:
        return any(start <= span[0] and span[1] <= end for start, end in self.get_literals(span)[:1])


def _iter_concatenations(source: _Source) -> Iterator[_StringParts]:
    """Yields the parts of each chain of additions, such as "postgres://" + user + ":x@db"."""
    inner_nodes: set[ast.AST] = set()
    for node in ast.walk(source.tree):
        if isinstance(node, ast.BinOp) and node not in inner_nodes:
            parts: _StringParts = []
            pending_nodes: list[ast.expr] = [node]
            while pending_nodes:
                match operand := pending_nodes.pop():
                    case ast.BinOp(left=left, op=ast.Add(), right=right):
                        inner_nodes.add(operand)
                        pending_nodes += right, left
                    case ast.Constant(value=str()):
                        parts += source.get_literals(source.get_span(operand))
                    case _:
                        parts.append(None)
            if any(parts):
                yield parts


def _find_string_secrets(code: str, parts: _StringParts) -> Iterator[Span]:
    """Searches the joined parts of a string, without the quotes and the code around them."""
    texts = [code[slice(*part)] if part else _INTERPOLATION for part in parts]
    offsets = [0, *accumulate(map(len, texts))]
    for start, end in find_secrets("".join(texts)) if offsets[-1] > 5 else ():
        for index in range(bisect_right(offsets, start) - 1, bisect_left(offsets, end)):
            if part := parts[index]:
                yield part[0] + max(start - offsets[index], 0), min(part[0] + end - offsets[index], part[1])
