"""A baseline holds the lines of a task's successful log, as digests. Those lines are not the cause of a failure."""

import zlib

from dagwatch.domain.diagnosis.line_scores import score_line
from dagwatch.domain.diagnosis.log_lines import FATAL_RECORD, parse_lines
from dagwatch.domain.diagnosis.normalization import build_line_template
from dagwatch.domain.facts import MAX_BASELINE_DIGESTS


def compute_line_digest(text: str) -> int:
    return zlib.crc32(build_line_template(text).encode(errors="replace"))


def compute_baseline_digests(log: str) -> list[int]:
    """If `log` has too many distinct lines, those that resemble errors are preferred, and then the last ones."""
    lines = parse_lines(log)
    # A try that failed and was then marked successful is no baseline.
    if any(line.text.startswith(FATAL_RECORD) for line in lines):
        return []
    texts_by_digest = {compute_line_digest(line.text): line.text for line in reversed(lines) if line.text}
    digests = list(texts_by_digest)
    if len(digests) > MAX_BASELINE_DIGESTS:
        digests.sort(key=lambda digest: score_line(texts_by_digest[digest]) <= 0)
    return sorted(digests[:MAX_BASELINE_DIGESTS])
