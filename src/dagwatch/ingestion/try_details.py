"""Prepares the error, log and baseline of a try for storage."""

from msgspec import UNSET
from msgspec.structs import replace

from dagwatch.domain.diagnosis import compute_baseline_digests, cut_log_tail, extract_log_error
from dagwatch.domain.diagnosis.log_lines import shorten_line
from dagwatch.domain.facts import TryDetail
from dagwatch.domain.masking import mask_head, mask_tail
from dagwatch.domain.masking.structures import MAX_ERROR_CHARS, MAX_LOG_CHARS

MAX_BASELINE_CHARS = 1_000_000
# Masking can lengthen a text, and `mask_fact` would then truncate it regardless of its cause.
_MASKING_MARGIN_CHARS = 500
_MAX_FIRST_LINE_CHARS = 2000


def prepare_try_detail(fact: TryDetail) -> TryDetail:
    """Call this before `mask_fact`."""
    if fact.baseline_log is not UNSET:
        # The log of the failure is stored masked, so its lines equal only masked lines.
        digests = compute_baseline_digests(mask_tail(fact.baseline_log, MAX_BASELINE_CHARS))
        fact = replace(fact, baseline_log=UNSET, baseline_digests=digests)
    if fact.log:
        log = cut_log_tail(fact.log, MAX_LOG_CHARS - _MASKING_MARGIN_CHARS)
        # No hook reports the error of a killed task.
        fact = replace(fact, log=log, error=fact.error or extract_log_error(log) or fact.error)
    return replace(fact, error=_shorten_error(fact.error)) if fact.error and len(fact.error) > MAX_ERROR_CHARS else fact


def _shorten_error(error: str) -> str:
    """Keeps the first line, which names the exception, and the cause, which is often at the end of a stack trace."""
    first_line, _, body = mask_head(error, MAX_LOG_CHARS).partition("\n")
    max_chars = MAX_ERROR_CHARS - _MASKING_MARGIN_CHARS
    if not body:
        return first_line
    first_line = shorten_line(first_line, _MAX_FIRST_LINE_CHARS)
    return f"{first_line}\n{cut_log_tail(body, max_chars - len(first_line))}"
