"""Finds the event that ended a task, and looks beneath it if it is a wrapper."""

import hashlib
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from itertools import takewhile

from dagwatch.domain.diagnosis.baseline import compute_line_digest
from dagwatch.domain.diagnosis.categories import classify_message
from dagwatch.domain.diagnosis.dbt import find_dbt_failure
from dagwatch.domain.diagnosis.evidence import build_signature_text, find_evidence, limit_to_host
from dagwatch.domain.diagnosis.kills import describe_signal_exit, find_container_kill, find_task_kill, is_sigterm
from dagwatch.domain.diagnosis.log_lines import FATAL_RECORD, parse_lines
from dagwatch.domain.diagnosis.messages import format_cause
from dagwatch.domain.diagnosis.model import MAX_EXCERPT_LINES, Diagnosis, Finding, Line, TryContext
from dagwatch.domain.diagnosis.ranking import RankedLine, list_final_indexes, rank_lines
from dagwatch.domain.diagnosis.tracebacks import Traceback, find_tracebacks, read_root_cause
from dagwatch.domain.diagnosis.wrappers import extract_wrapped_error, is_known_wrapper, is_wrapper
from dagwatch.domain.masking import mask_text

_SUCCESS = re.compile(r"Marking task as (?:SUCCESS|SKIPPED)|Task instance in success state|Done\. Returned value was")
# A known wrapper proves that the cause is in the output, so weaker evidence is enough.
_MIN_SCORE_UNDER_KNOWN_WRAPPER = 1.5
_MIN_SCORE = 3.0
_MAX_CANDIDATE_COUNT = 8
_NO_CONTEXT = TryContext()


def diagnose_log(log: str | None, *, error: str | None = None, context: TryContext = _NO_CONTEXT) -> Diagnosis:
    """Diagnoses a failed try from its `log`, its reported `error` (a message or a traceback), or both.

    Time is linear in the size of the inputs.
    """
    lines = parse_lines(log or "")
    finding = find_cause(lines, error, context)
    if finding is None:
        return Diagnosis()
    finding = replace(finding, text=mask_text(finding.text))
    if not (cause := format_cause(finding.text)):
        return Diagnosis()
    category = finding.category or ("unknown" if is_known_wrapper(finding.text) else classify_message(finding.text))
    evidence = find_evidence(finding, category, context)
    shared_evidence = evidence and limit_to_host(evidence, context.hostname, lines)
    numbers = dict.fromkeys(lines[index].number for index in list_excerpt_indexes(lines, finding))
    return Diagnosis(
        cause=cause,
        cause_line=lines[finding.index].number or None,
        excerpt_lines=tuple(sorted([number for number in numbers if number][:MAX_EXCERPT_LINES])),
        category=category,
        fingerprint=shared_evidence and _hash_text(shared_evidence),
        is_wrapper=category == "unknown" and not evidence and is_wrapper(finding.text),
        signature=_hash_text(build_signature_text(cause, category, evidence, context)),
    )


def depends_on_baseline(log: str) -> bool:
    """Returns whether the cause was chosen from a program's output, so that a baseline could rule it out."""
    lines = parse_lines(log)
    if not (finding := find_cause(lines)):
        return False
    context = TryContext(baseline_digests=frozenset(compute_line_digest(line.text) for line in lines))
    alternative = find_cause(lines, None, context)
    return alternative is None or alternative.index != finding.index


def list_excerpt_indexes(lines: Sequence[Line], finding: Finding) -> list[int]:
    """Returns the indexes of the lines that support `finding`, most important first."""
    indexes = (finding.index, *finding.related_indexes, finding.index - 1, finding.index - 2)
    return [index for index in dict.fromkeys(indexes) if 0 <= index < len(lines) and lines[index].text]


def find_fatal_indexes(lines: Sequence[Line]) -> range | None:
    """Returns the record in which Airflow logs the task's exception. Callbacks can log other exceptions later."""
    starts = (index for index in reversed(range(len(lines))) if lines[index].text.startswith(FATAL_RECORD))
    if (start := next(starts, None)) is None:
        return None
    return range(
        start, next((index for index in range(start + 1, len(lines)) if lines[index].starts_record), len(lines))
    )


def find_cause(lines: list[Line], error: str | None = None, context: TryContext = _NO_CONTEXT) -> Finding | None:
    """Appends the lines of `error` to `lines`, unless the log itself has the task's exception."""
    tracebacks, baseline = find_tracebacks(lines), context.baseline_digests
    fatal_indexes = find_fatal_indexes(lines)
    fatal = _read_fatal_exception(lines, fatal_indexes[1:], tracebacks) if fatal_indexes else None
    has_logged_exception = fatal is not None
    if not fatal and error and error.strip():
        fatal_indexes = range(len(lines), len(lines) + len(error_lines := parse_lines(error, is_numbered=False)))
        lines += error_lines
        tracebacks = find_tracebacks(lines)
        fatal = _read_fatal_exception(lines, fatal_indexes, tracebacks)
    may_be_killed = not has_logged_exception or (fatal and is_sigterm(fatal.text))
    if may_be_killed and (kill := find_task_kill(lines, context.hostname)):
        return kill
    if not fatal or not fatal_indexes:
        if any(_SUCCESS.match(line.text) for line in lines):
            return None
        return _search_output(lines, range(len(lines)), tracebacks, baseline, None)
    if not is_wrapper(fatal.text):
        return (
            find_dbt_failure(lines, fatal_indexes)
            or _find_preceding_error(lines, fatal, fatal_indexes.start, tracebacks, baseline)
            or _locate_in_log(lines, fatal)
        )
    # The specification of a pod has words such as "unreachable" and "timeout", whatever the failure.
    body_indexes = takewhile(
        lambda index: not lines[index].text.startswith("remote_pod:"), range(fatal.index + 1, fatal_indexes.stop)
    )
    indexes = [*range(fatal_indexes.start), *body_indexes]
    return (
        find_container_kill(lines, range(max(0, fatal_indexes.start - 100), fatal_indexes.stop))
        or _search_output(lines, indexes, tracebacks, baseline, fatal)
        or fatal
    )


def _read_fatal_exception(lines: Sequence[Line], indexes: range, tracebacks: Mapping[int, Traceback]) -> Finding | None:
    exception_indexes = [index for index in tracebacks if index in indexes]
    # A traceback that does not continue the chain is part of the message, as in PySpark's PythonException.
    candidates = exception_indexes[-1:] or [index for index in indexes if lines[index].text][:1]
    return read_root_cause(lines, candidates[0], tracebacks) if candidates else None


def _find_preceding_error(
    lines: Sequence[Line], fatal: Finding, end_index: int, tracebacks: Mapping[int, Traceback], baseline: Set[int]
) -> Finding | None:
    """An exception of no known category can be a wrapper in any wording, if a clear error directly precedes it."""
    indexes = list_final_indexes(lines, end_index)
    if not any(lines[index].text for index in indexes) or fatal.text.startswith("ValueError"):
        return None
    if (fatal.category or classify_message(fatal.text)) != "unknown":
        return None
    finding = _search_output(lines, indexes, tracebacks, baseline, None)
    return finding if finding and (finding.category or classify_message(finding.text)) != "unknown" else None


def _search_output(
    lines: Sequence[Line],
    indexes: Sequence[int],
    tracebacks: Mapping[int, Traceback],
    baseline: Set[int],
    wrapper: Finding | None,
) -> Finding | None:
    if baseline:
        indexes = [index for index in indexes if compute_line_digest(lines[index].text) not in baseline]
    signal_exit = wrapper and describe_signal_exit(wrapper.index, wrapper.text)
    if not signal_exit and (dbt_failure := find_dbt_failure(lines, [*indexes, wrapper.index] if wrapper else indexes)):
        return dbt_failure
    wrapped_error = wrapper and extract_wrapped_error(wrapper, lines[wrapper.index].text)
    if wrapped_error and classify_message(wrapped_error.text) != "unknown":
        return wrapped_error
    min_score = _MIN_SCORE_UNDER_KNOWN_WRAPPER if wrapper and is_known_wrapper(wrapper.text) else _MIN_SCORE
    ranking = rank_lines(lines, indexes, tracebacks)
    inner_wrapper = None
    for item in [item for item in ranking if item.score >= min_score][:_MAX_CANDIDATE_COUNT]:
        finding = read_root_cause(lines, item.line_index, tracebacks)
        if is_wrapper(finding.text):
            signal_exit = signal_exit or describe_signal_exit(finding.index, finding.text)
            inner_wrapper = inner_wrapper or finding
        # An error that the process logged before it was killed is not the cause, unless it explains the signal.
        elif not signal_exit or classify_message(finding.text) == "resource" or "SIGABRT" in signal_exit.text:
            return finding if finding.index in tracebacks else _add_alternatives(lines, finding, ranking)
    if finding_without_output := wrapped_error or signal_exit:
        return finding_without_output
    if wrapper is None:
        return inner_wrapper
    last_indexes = [index for index in indexes[-20:] if lines[index].text][-6:]
    return replace(wrapper, related_indexes=[*last_indexes, *(item.line_index for item in ranking[:5])])


def _add_alternatives(lines: Sequence[Line], finding: Finding, ranking: Sequence[RankedLine]) -> Finding:
    """Outside a traceback the choice is less certain, so the excerpt also has the best lines of other passages."""
    index = finding.index
    passage_indexes, seen_texts = [index], {lines[index].text}
    for item in ranking[:200]:
        text = lines[item.line_index].text
        if text not in seen_texts and all(abs(item.line_index - other) > 2 for other in passage_indexes):
            passage_indexes.append(item.line_index)
            seen_texts.add(text)
        if len(passage_indexes) == MAX_EXCERPT_LINES:
            break
    related_indexes = [*finding.related_indexes[:2], index + 1, index - 1, *passage_indexes, index + 2]
    # Without a category, a line that was only ranked first is too weak to group failures by.
    evidence = "" if classify_message(finding.text) == "unknown" else finding.evidence
    return replace(finding, related_indexes=related_indexes, evidence=evidence)


def _locate_in_log(lines: Sequence[Line], finding: Finding) -> Finding:
    """Points a finding in the reported error at the last line of the log that has the same text."""
    if not lines[finding.index].number:
        text = lines[finding.index].text.strip()
        for index in reversed(range(finding.index)):
            if lines[index].number and text in lines[index].text:
                return replace(finding, index=index, related_indexes=())
    return finding


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
