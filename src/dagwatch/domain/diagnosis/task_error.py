"""Extracts from a log the error that a task would have reported itself."""

from dagwatch.domain.diagnosis.diagnose import find_cause, find_fatal_indexes
from dagwatch.domain.diagnosis.kills import find_task_kill
from dagwatch.domain.diagnosis.log_lines import FATAL_RECORD, parse_lines
from dagwatch.domain.diagnosis.tracebacks import find_tracebacks
from dagwatch.domain.diagnosis.wrappers import EXCEPTION_PREFIX
from dagwatch.domain.masking import mask_head

MAX_ERROR_CHARS = 2000

_ENDING_RECORDS = (FATAL_RECORD, "Marking task as", "Task exited with return code", "Process terminated by signal")


def has_task_ending(log: str) -> bool:
    """Returns whether the task or its supervisor lived to log the end of the try."""
    return any(record in log for record in _ENDING_RECORDS)


def extract_log_error(log: str) -> str | None:
    """Returns the task's exception as "Type: message", even if it is a wrapper, or else the line of the cause.

    The output of a try that logged no end is not its error: its worker was lost, which only the scheduler knows.
    """
    lines = parse_lines(log)
    tracebacks, fatal_indexes = find_tracebacks(lines), find_fatal_indexes(lines) or ()
    index = next((index for index in reversed(tracebacks) if index in fatal_indexes), None)
    if index is None:
        if not (finding := find_cause(lines)):
            return None
        index = finding.index
        if lines[index].level in ("INFO", "WARNING") and not (has_task_ending(log) or find_task_kill(lines, None)):
            return None
    text = lines[index].text.strip()
    if index in tracebacks and (prefix := EXCEPTION_PREFIX.match(text)):
        end_index = next((other for other in range(index + 1, len(lines)) if lines[other].starts_record), len(lines))
        text = "\n".join([text[prefix.start(1) :], *(line.text for line in lines[index + 1 : end_index])])
    return mask_head(text.strip(), MAX_ERROR_CHARS)
