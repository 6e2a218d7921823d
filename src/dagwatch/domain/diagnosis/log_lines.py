"""Splits a log into lines and removes the prefixes that Airflow, containers and child processes add."""

import re
from typing import Any

import msgspec

from dagwatch.domain.diagnosis.model import Line

FATAL_RECORD = "Task failed with exception"
TRACEBACK_HEADER = "Traceback (most recent call last):"
EXPLICIT_CHAIN_SEPARATOR = "The above exception was the direct cause of the following exception:"
IMPLICIT_CHAIN_SEPARATOR = "During handling of the above exception, another exception occurred:"
MAX_LINE_CHARS = 4000

CONTROL_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b(?:[=>]|\(B)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_LEVEL = r"DEBUG|INFO|WARNING|ERROR|CRITICAL"
_RECORD_PREFIX = re.compile(
    rf"""\[\d{{4}}-\d\d-\d\d[^\]]{{0,40}}\]\ (?:\{{+[^}}]{{0,200}}\}}+\ )?({_LEVEL})\ -(?:\ |$)
    | \d{{4}}-\d\d-\d\dT[\d:.Z+-]+\ \[((?i:{_LEVEL}))\ *\]\ """,
    re.VERBOSE,
)
_TIMESTAMP = r"(?:\d{2,4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|\ ?[+-]\d\d:?\d\d|\ UTC)?"
_CHILD_PREFIX = re.compile(
    rf"""(?:
        \s*(?:\[{_TIMESTAMP}\]|{_TIMESTAMP}(?=\s|$))(?:\ [-|](?=\ ))?\ ?
      | \{{[\w.]+:\d+\}}\ (?:INFO\ -\ )?
      | \[(?!(?:error|fatal|warn|warning|critical|debug|info)\])[a-z][a-z0-9./-]{{0,80}}\](?:\ |$)
      | (?:stdout|stderr)\ [FP]\ | [a-z][\w.-]{{0,60}}[-_]\d+\ +\|\ | \ {{2,8}}\|\ (?![ ^~|-]*$)
    ){{1,5}}""",
    re.VERBOSE,
)
_RECORD_DECODER = msgspec.json.Decoder(dict[str, Any])
# Airflow 3 writes these values in fields of the record, not in its message.
_RECORD_FIELDS = ("signal_name", "exit_code", "reason", "detail", "error")


def parse_lines(log: str, *, is_numbered: bool = True) -> list[Line]:
    lines, level = [], ""
    for number, physical_line in enumerate(log.split("\n"), 1):
        formatted_record = _format_json_record(physical_line) if physical_line.startswith("{") else None
        for text in (physical_line,) if formatted_record is None else formatted_record.split("\n"):
            if len(text) > MAX_LINE_CHARS:
                text = shorten_line(text, MAX_LINE_CHARS)
            if not text.isprintable():
                text = CONTROL_SEQUENCE_PATTERN.sub("", text).replace("\N{NO-BREAK SPACE}", " ").rstrip()
            if record_prefix := _RECORD_PREFIX.match(text):
                level, text = (record_prefix[1] or record_prefix[2]).upper(), text[record_prefix.end() :]
            # A progress bar overwrites its line after each carriage return.
            text = text.rpartition("\r")[2]
            if child_prefix := _CHILD_PREFIX.match(text):
                text = text[child_prefix.end() :]
            lines.append(Line(number * is_numbered, text.rstrip(), level, record_prefix is not None))
    return lines


def format_log(log: str) -> str:
    """Converts the JSON records in `log` to text. Other lines do not change."""
    lines = ((line, _format_json_record(line) if line.startswith("{") else None) for line in log.split("\n"))
    return "\n".join(record or line for line, record in lines if record != "")


def shorten_line(text: str, max_chars: int) -> str:
    """Keeps the start and the end. Cuts between words, because masking does not recognize part of a secret."""
    if len(text) <= max_chars:
        return text
    half_chars = max(1, (max_chars - 3) // 2)
    return f"{text[:half_chars].rpartition(' ')[0]} … {text[-half_chars:].partition(' ')[2]}"


def _format_json_record(line: str) -> str | None:
    """Formats a JSON record of Airflow 3 in the text format of Airflow 2. Returns None if `line` is not a record."""
    try:
        record = _RECORD_DECODER.decode(line)
    except ValueError, RecursionError:
        return None
    if "event" not in record:
        return None
    event = str(record["event"])
    if event.startswith(("::group::", "::endgroup::")):
        return ""
    if not record.get("timestamp"):
        return f"*** {event}"
    event += "".join(f" {name}={record[name]}" for name in _RECORD_FIELDS if record.get(name))
    header = f"[{record['timestamp']}] {str(record.get('level', 'info')).upper()} - {event}"
    return "\n".join([header, *_format_exceptions(record.get("error_detail"))])


def _format_exceptions(exceptions: object) -> list[str]:
    """`exceptions` is a chain with the outermost exception first."""
    lines = []
    for position, exception in reversed(list(enumerate(_filter_objects(exceptions)))):
        lines.append(TRACEBACK_HEADER)
        for frame in _filter_objects(exception.get("frames")):
            lines.append(f'  File "{frame.get("filename")}", line {frame.get("lineno")}, in {frame.get("name")}')
        lines.append(f"{exception.get('exc_type')}: {exception.get('exc_value')}".removesuffix(": "))
        if isinstance(group_members := exception.get("exceptions"), list):
            for member in group_members:
                lines += _format_exceptions(member.get("stacks") if isinstance(member, dict) else member)
        if position:
            lines += ["", EXPLICIT_CHAIN_SEPARATOR if exception.get("is_cause") else IMPLICIT_CHAIN_SEPARATOR, ""]
    return lines


def _filter_objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
