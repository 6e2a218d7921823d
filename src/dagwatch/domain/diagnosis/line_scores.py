"""Scores the wording of one line of any program's output. The weights are written by hand.

A line gains for stating a specific fault, and loses for being a warning, a success, a summary or advice.
"""

import re
from itertools import filterfalse

_MAX_SCORED_CHARS = 300
_WORD = re.compile(r"[a-z]+(?:'t)?|[✕✖✗✘×●]")
# Words in a path, an option or an identifier are names, not statements.
_NAME = re.compile(r"(?<!\S)(?:--?[a-z]\S*+|[^\s/]*+/[^\s:]*+|[a-z0-9]++(?:[_.-][a-z0-9]++)++(?!:))")
_EXCEPTION_SUFFIX = re.compile(r"e(?:rror|xception)(?=:)")
_WEIGHT_BY_WORD = {
    word: weight
    for weight, words in (
        (3.0, "refused denied unauthorized forbidden unreachable violates segmentation panic panicked fatal oom"),
        (2.0, "error err exception critical cannot can't couldn't unable undefined invalid unexpected killed illegal"),
        (2.0, "exceeded timed expired unresolved unrecognized malformed mismatch corrupt insufficient crashed"),
        (2.0, "✕ ✖ ✗ ✘ × ●"),
        (1.5, "fail failed failure fails missing expected duplicate unsupported conflict rejected unavailable"),
        (1.5, "assert assertion aborting exceeds"),
        (1.0, "not no doesn't didn't isn't unknown must bad wrong timeout errors failures failing incorrect aborted"),
    )
    for word in words.split()
}
# Each feature is a weight, words of which the line must have one, and a pattern for the lowercase line.
_FEATURES = [
    (weight, frozenset(words.split()), re.compile(pattern))
    for weight, words, pattern in (
        # A severity label or an exception class, followed by a message.
        (
            2.0,
            "error exception fatal critical panic",
            r"(?:error|exception|fatal|critical|panic)(?:\[\w+\]| \w*\d+| \(\w+\))*(?::|\]| -) +\S"
            r"|^(?:error|fatal|critical)\b",
        ),
        (
            2.0,
            "not no cannot couldn't can't doesn't unable failed",
            r"not (?:be )?found|\bno (?:such|module|\S+ (?:\S+ )?found)|n.?t exist"
            r"|(?:could ?n.?t|cannot|can't|unable to|failed to) [a-z]",
        ),
        (2.0, "refused denied reset timed", r"connection (?:refused|reset|timed out)|(?:permission|access) denied"),
        (3.5, "memory space quota", r"out of memory|no space left|memory limit|quota exceeded"),
        # A failed test or assertion.
        (3.0, "fail failed failure not", r"^\W*(?:\d+\) )?(?:fail:|failure:|not ok\b)|failed (?:assert|on line|at )"),
        (2.0, "expected assert assertion", r"expected\b.*\b(?:but|got|to|actual|received|found)\b|^expected\b|assert"),
        # Successes and recovery.
        (-1.0, "info", r"^.{0,40}\binfo\b"),
        (
            -4.0,
            "retrying retry ignoring ignored continuing skipping skipped falling optional",
            r"retrying|will retry|ignor|continuing|skipp|falling back|optional",
        ),
        (-4.0, "starting using trying creating", r"[.,;] (?:starting|using|trying|creating) "),
        (
            -4.0,
            "ok passed pass success successfully succeeded",
            r"^\W*(?:ok|pass(?:ed)?)\b|\b(?:ok|passed)\W*$|(?<!not )(?<!un)success|succeeded",
        ),
        (-4.0, "no without", r"\b(?:no|without) (?:error|fail)"),
        (-4.0, "errors failed failures", r"\b0 (?:error|fail)|(?:errors|fail\w+)[:=] ?0\b"),
        # Summaries and advice, which follow the cause.
        (
            -3.0,
            "exit exited exiting code status errno make",
            r"exit(?:ed)?\b.{0,20}\d|(?:return|error) code\W+\d{1,3}\W*$|non-zero|\*\*\* .* error \d|! (?:code|errno)"
            r"|exiting now|\. +exiting\b",
        ),
        (
            -3.0,
            "errors failed failures failing generated completed",
            r"(?<![\w:.])\d+ (?:\w+ )?(?:errors?|fail\w+)(?:[,.;)]|$| in | and )|(?:errors|failures|failed)[:=] ?\d+\b"
            r"|\b(?:build|job|task|tests?|script|command|compilation) ?(?:has )?fail\w+\W*(?:$|in \d|with)"
            r"|(?:more|some|were|are|previous|following) (?:\w+ )?(?:errors|failures|failing)",
        ),
        (
            -3.0,
            "see please try rerun run log help report probably likely sure",
            r"^(?:\S+ ){0,2}(?:see|please|try|re-?run|make sure)\b|full (?:log|stack)|complete log|\[help"
            r"|probably not|most likely",
        ),
        # Source code and commands that mention errors.
        (
            -3.0,
            "raise throw except catch if def return echo command",
            r"^(?:(?:raise|throw|except|catch|if|def|return)\b|[+$] |running command)",
        ),
    )
]
_WARNING = re.compile(r"[^:]{0,60}?\b(?:warn|debug)|.*(?:warning(?:[:\]]| -)|deprecat)|(?:note|hint|notice)\b")
_SOURCE_LOCATION = re.compile(r"\.[a-zA-Z]\w{0,4}(?::\d+[:,](?!in )|\(\d+,\d+\)|:\[\d+|: line \d+:)")
_FAILURE_LABEL = re.compile(r"(?<![\w=])(?:FAIL|FAILED|FAILURE)(?![\w=])")


def score_line(text: str) -> float:
    """Returns 0 or less for a line without evidence, and about 4 or more for a typical error message."""
    text = text.strip()[:_MAX_SCORED_CHARS]
    lowercase_text = text.lower()
    tokens = lowercase_text.split()
    # Most tokens are plain words, and need no pattern.
    words = set(filter(str.isalpha, tokens))
    words.update(_WORD.findall(_NAME.sub("", " ".join(filterfalse(str.isalnum, tokens)))))
    words.update(_EXCEPTION_SUFFIX.findall(lowercase_text))
    weights = sorted(filter(None, map(_WEIGHT_BY_WORD.get, words)), reverse=True)
    has_location = ":" in text and _SOURCE_LOCATION.search(text) is not None
    if not weights and not has_location and "memory" not in words:
        return 0
    score = sum(weights[:1]) + 0.5 * sum(weights[1:2]) + 2 * has_location
    if "FAIL" in text and _FAILURE_LABEL.search(text) and text.count(" ") and not text.isupper():
        score += 3
    for weight, feature_words, pattern in _FEATURES:
        if not feature_words.isdisjoint(words) and pattern.search(lowercase_text):
            score += weight
    if _WARNING.match(lowercase_text):
        # A compiler or linter can treat a warning about a source line as an error.
        return min(score, 1.5) if has_location else min(score - 4, 0.4)
    return score
