"""Parses YAML into plain values, substitutes environment variables and records the line number of every key."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.text_decoding import decode_text

MAX_VALUES = 200_000
MAX_DEPTH = 20

KeyPath = tuple[str | int, ...]
_VARIABLE_PATTERN = re.compile(r"\$(\$*)\{(\w+)(?::-([^}]*))?\}")
# In the indentation, or after a dash or the colon of a key.
_NO_BREAK_SPACE_IN_SYNTAX = re.compile(r"^[ -]*(?:\w+:)?\xa0", re.MULTILINE)


class Document:
    """Scalars stay strings until a model validates them, because YAML parses `8:00` as 480 and `no` as false."""

    def __init__(self, file_name: str, content: bytes, environment: Mapping[str, str]) -> None:
        self._file_name, self._environment = file_name, environment
        self._line_numbers: dict[KeyPath, int] = {}
        text = decode_text(content, file_name)
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            if match := _NO_BREAK_SPACE_IN_SYNTAX.search(text):
                line = text.count("\n", 0, match.end()) + 1
                raise DagwatchError(f"{file_name}, line {line}: replace the no-break space with a space.") from None
            # str(error) quotes the line, which may contain a secret.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise DagwatchError(f"{file_name}, line {line}: this is not valid YAML: {error.problem}.") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise DagwatchError(f"{file_name}, line {line}: YAML does not allow U+{error.character:04X}.") from None
        except RecursionError:
            raise DagwatchError(f"{file_name} exceeds the limit of {MAX_DEPTH} levels.") from None
        self.value = self._read_node(root, ()) if root else None

    def format_error(self, path: KeyPath, message: str) -> str:
        line = next(
            (self._line_numbers[path[:end]] for end in range(len(path), 0, -1) if path[:end] in self._line_numbers), 1
        )
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
        return f"{self._file_name}, line {line}: {key}: {message}"

    def _read_node(self, node: yaml.Node, path: KeyPath) -> Any:
        if len(self._line_numbers) > MAX_VALUES or len(path) > MAX_DEPTH:
            raise DagwatchError(f"{self._file_name} exceeds the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
        self._line_numbers.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self._read_node(item, (*path, index)) for index, item in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None
        return _VARIABLE_PATTERN.sub(lambda match: self._substitute_variable(match, path), node.value)

    def _read_mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            name = str(key.value)
            self._line_numbers[(*path, name)] = key.start_mark.line + 1
            if name in mapping:
                raise DagwatchError(self.format_error((*path, name), "this key is given twice"))
            mapping[name] = self._read_node(value, (*path, name))
        merge_sources = mapping.pop("<<", [])
        for defaults in merge_sources if isinstance(merge_sources, list) else [merge_sources]:
            if not isinstance(defaults, dict):
                raise DagwatchError(self.format_error((*path, "<<"), "only a mapping can be merged"))
            mapping = defaults | mapping
        return {name: value for name, value in mapping.items() if value is not None}

    def _substitute_variable(self, match: re.Match[str], path: KeyPath) -> str:
        escape, name, default = match.groups()
        if escape:
            return match[0][1:]
        value = self._environment.get(name) or default
        if value is None:
            raise DagwatchError(self.format_error(path, f"the environment variable {name} is not set"))
        return str(value)


def escape_variables(text: str) -> str:
    """Escape `${NAME}` patterns, so that loading the result returns `text` unchanged."""
    return _VARIABLE_PATTERN.sub(lambda match: "$" + match[0], text)
