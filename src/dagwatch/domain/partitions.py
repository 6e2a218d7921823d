"""Removes dates from dataset names, so that all partitions of a dataset map to one lineage node."""

import re

DATE_PLACEHOLDER = "{date}"

_YEAR, _MONTH, _DAY = r"(?:19[7-9]\d|20\d\d)", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_TIME = r"(?:[T _/-]?[0-2]\d(?:[:_-]?[0-5]\d){0,2}(?:\.\d{1,9})?(?:Z|\+\d\d:?\d\d)?)"
_RUN_TYPE = r"(?:(?:scheduled|manual|backfill|(?:data|as)set_triggered)__)"
_DATE = re.compile(
    rf"{_RUN_TYPE}{_YEAR}-[\w:.+-]*\+00:00(?:_[A-Za-z0-9]{{8}})?"
    rf"|(?<!\d){_YEAR}([-_/.]?){_MONTH}(?:\1{_DAY}{_TIME}?)?(?!\d)"
    rf"|(?<!\d)(?:{_DAY}([-_.]){_MONTH}\2|{_MONTH}([-_.]){_DAY}\3){_YEAR}(?!\d)"
)
_TEMPLATE = re.compile(r"\{\{[^{}]*\}\}")
_DATE_VARIABLE = re.compile(
    r"(?<![\w.])(?:dag_run\.|macros\.)?"
    r"(?:(?:prev_|next_|yesterday_|tomorrow_)?(?:ds|ts|execution_date)(?:_nodash\w*|_add|_format)?"
    r"|logical_date|run_after|run_id|data_interval_(?:start|end))\b"
)
_ADJACENT_PLACEHOLDERS = re.compile(r"\{date\}(?:[-_/T ]?\{date\})+")
_PARTITION = re.compile(r"(?:\w+=)?\{date\}|(?:year|month|day|hour|minute|yyyy|mm|dd|hh)=\d+", re.IGNORECASE)
_WITHIN_PARTITION = re.compile(r"\w+=.*|part-\d.*|\*.*|_SUCCESS|")


def strip_table_dates(name: str) -> str:
    # BigQuery addresses one partition as table$20260101.
    return re.sub(r"\$\{date\}$", "", _replace_dates(name))


def strip_path_dates(path: str) -> str:
    """A directory that contains only partitions is the dataset. A date elsewhere in `path` becomes {date}."""
    parts = _replace_dates(path).split("/")
    partition_indexes = [index for index, part in enumerate(parts) if _PARTITION.fullmatch(part)]
    if not partition_indexes:
        return "/".join(parts)
    prefix_parts, suffix_parts = (
        parts[: partition_indexes[0]],
        [part for part in parts[partition_indexes[0] :] if not _PARTITION.fullmatch(part)],
    )
    if any(prefix_parts) and all(_WITHIN_PARTITION.fullmatch(part) for part in suffix_parts):
        return "/".join(prefix_parts)
    return "/".join([*prefix_parts, DATE_PLACEHOLDER, *suffix_parts])


def _replace_dates(text: str) -> str:
    text = _TEMPLATE.sub(lambda template: DATE_PLACEHOLDER if _DATE_VARIABLE.search(template[0]) else template[0], text)
    return _ADJACENT_PLACEHOLDERS.sub(DATE_PLACEHOLDER, _DATE.sub(DATE_PLACEHOLDER, text))
