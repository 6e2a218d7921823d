"""Removes the parts of a message that vary between occurrences of one failure."""

import re

_IDS_AND_TIMES = re.compile(
    r"""
      /(?:var/)?tmp/[^\s/'"]*(?:tmp|venv|spark-|\d)[^\s/'"]*
    | (?<![a-z0-9])(?=[a-z0-9])(?:
          (?:manual|scheduled|backfill|(?:asset|dataset)_triggered)__[^\s'",]+
        | [0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}
        | (?:(?:mon|tue|wed|thu|fri|sat|sun),?\ +)?(?:\d\d?\ )?
          (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\ +\d{1,4}
        | \d{4}[-/_]\d\d[-/_]\d\d(?:[t\ ]\d\d:[\d:.,]+(?:z|[+-][\d:]+)?)?
        | (?<!\.)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\ [ap]m)?
        | 0x[0-9a-f]+ | (?=[a-f]*+\d)[0-9a-f]{7,}+ | (?=[a-z]*+\d++[a-z]++\d)[a-z0-9]{6,}+
      )(?![a-z0-9])
    """,
    re.VERBOSE,
)
# A number in a name (db-2, orders_2), an IP address, a port and an error code identify something, and are kept.
_COUNT = re.compile(
    r"""
      (\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)? | \b(?:port|errno|code|status|signal)[\ =:]{1,2}-?\d+)
    | (?<![\w.])(?<![a-z]-)(?<![a-z]:)\d+(?:[.,]\d+)*[a-z]{0,3}\b
    | (?<=\.py:)\d+ | (?<=\.js:)\d+ | (?<=\.sql:)\d+
    """,
    re.VERBOSE,
)
# The random suffix of a pod's name, and request ids that need not contain a digit.
_NAMED_ID = re.compile(
    r"""(\bpod\ [\w./-]{1,200}-)[a-z0-9]{5,8}(?![\w-])
    | (\b(?:request|trace|correlation|query|job|run|session|execution)[\ _-]?id["']?[\ :=]+["']?)[\w+/=:.-]+""",
    re.VERBOSE,
)
_DIGITS = re.compile(r"[1-9]\d*")
HTTP_ERROR_STATUS = re.compile(r"(?:http(?:/[\d.]+)?|status|code|error)\W+([45]\d\d)\b")


def mask_ids(text: str) -> str:
    """Returns `text` in lowercase, with 0 for each id, date and time."""
    return _IDS_AND_TIMES.sub("0", text.lower())


def normalize_message(text: str) -> str:
    """Returns the words of `text` in lowercase, with 0 for each id, time and count."""
    text = _COUNT.sub(lambda match: match[1] or "0", mask_ids(_NAMED_ID.sub(r"\g<1>\g<2>0", text.lower())))
    return " ".join(re.findall(r"[^\W_]+", text))


def build_line_template(text: str) -> str:
    """Equal for a line in two runs. "0 errors" differs from "3 errors", and HTTP 200 from HTTP 503."""
    text = mask_ids(text.strip())
    return _DIGITS.sub("1", text) + "".join(HTTP_ERROR_STATUS.findall(text))
