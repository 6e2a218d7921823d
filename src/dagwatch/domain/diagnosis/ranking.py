"""Ranks the lines of a program's output by their wording, their position and the lines around them."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from dagwatch.domain.diagnosis.line_scores import score_line
from dagwatch.domain.diagnosis.messages import STACK_FRAME
from dagwatch.domain.diagnosis.model import Line
from dagwatch.domain.diagnosis.tracebacks import Traceback

_TRACEBACK_SCORE = 7
_MAX_FINAL_LINES = 12
_RECOVERY = re.compile(r"retrying|will retry|ignor(?:ing|ed)|continuing|falling back|non-fatal")
_PROGRESS = re.compile(
    r"\b(?:(?:(?:up|down)?load|process|fetch|insert|export|connect|start|read)(?:ed|ing)|wrote|writing)\b"
)
# These quote ids and commands, which can contain any word.
_AIRFLOW_RECORDS = (
    *("Dependencies all met", "Executing <Task", "Running <TaskInstance", "Running: [", "Exporting env vars"),
    *("Running command", "Running statement", "Executing cmd", "Spark-Submit cmd", "Filling up the DagBag"),
)
_END_OF_OUTPUT = ("Command exited", "Task failed", "::")


class RankedLine(NamedTuple):
    # The score, less a penalty for the distance from the end of the output.
    priority: float
    line_index: int
    score: float


def rank_lines(lines: Sequence[Line], indexes: Sequence[int], tracebacks: Mapping[int, Traceback]) -> list[RankedLine]:
    """Returns the lines in `indexes` that have any evidence, best first."""
    excluded_indexes = {item.inner.exception_index for item in tracebacks.values() if item.inner}
    for item in tracebacks.values():
        excluded_indexes.update(range(item.header_index, item.exception_index))
    ranking, distance, precedes_frame = [], 0, False
    for index in reversed(indexes):
        line = lines[index]
        if not line.text or index in excluded_indexes or line.text.startswith(_AIRFLOW_RECORDS):
            continue
        if STACK_FRAME.match(line.text):
            precedes_frame = True
            continue
        if traceback := tracebacks.get(index):
            score = _score_traceback(lines, traceback)
        elif (score := score_line(line.text)) > 0.5:
            score += precedes_frame
            # Airflow 3 logs all that a task writes to standard error at level ERROR, so that level says little.
            score += {"ERROR": 0.5, "CRITICAL": 1, "WARNING": -1, "DEBUG": -4}.get(line.level, 0)
        if score > 0:
            ranking.append(RankedLine(score - 0.7 * math.log1p(distance / 3), index, score))
        distance, precedes_frame = distance + 1, False
    return sorted(ranking, reverse=True)


def list_final_indexes(lines: Sequence[Line], end_index: int) -> list[int]:
    """Returns the lines before `end_index` that follow the program's last report of progress or recovery."""
    indexes = range(end_index - 1, max(-1, end_index - _MAX_FINAL_LINES), -1)
    texts = ((index, lines[index].text[:200].lower()) for index in indexes)
    final_texts = takewhile(lambda item: not _PROGRESS.search(item[1]) and not _RECOVERY.search(item[1]), texts)
    return [index for index, _ in final_texts][::-1]


def _score_traceback(lines: Sequence[Line], traceback: Traceback) -> float:
    """A traceback is strong evidence, unless the program shows that it handled the exception."""
    start, end = traceback.start_index, traceback.exception_index
    is_logged_by_task = bool(lines[start].level) and not lines[start].starts_record
    if is_logged_by_task and lines[start].level in ("WARNING", "DEBUG"):
        return 0
    later_texts = (
        line.text for line in lines[end + 1 : end + 8] if line.text and (line.starts_record or not line.level)
    )
    next_texts = list(takewhile(lambda text: not text.startswith(_END_OF_OUTPUT), later_texts))[:3]
    if not next_texts:
        return _TRACEBACK_SCORE
    previous_text = lines[start - 1].text if start else ""
    if _RECOVERY.search(f"{previous_text} {next_texts[0]}".lower()):
        return 0
    if _PROGRESS.search(" ".join(next_texts).lower()):
        # The buffered standard output of a child process can follow its fatal traceback.
        return 2.5 if is_logged_by_task else 3.5
    return _TRACEBACK_SCORE
