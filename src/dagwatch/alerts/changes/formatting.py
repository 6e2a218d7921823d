"""Formats differences as labels and diffs."""

import difflib
import re
from collections.abc import Mapping, Sequence
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel

from dagwatch.alerts.changes.comparison import ChangeKind, Difference
from dagwatch.alerts.changes.visibility import Visibility
from dagwatch.catalog.versions import load_texts

MAX_DIFF_LINES = 500
MAX_DIFF_LINE_CHARS = 2000
# The changes after these are listed without a diff, because one deploy can edit thousands of files.
MAX_DIFF_COUNT = 50
MAX_LABEL_COUNT = 3

_COMMIT_HASH = re.compile(r"[0-9a-f]{40,64}")
_VERSION_NAMES = {"airflow": "Airflow", "bundle_version": "bundle version", "dag_version": "DAG version"}


class ChangeView(BaseModel):
    kind: ChangeKind
    # The path of a file, or the name of a provider.
    name: str
    label: str
    # The versions of a package, a DAG or a bundle.
    before: str | None
    after: str | None
    # For a file or the run conf.
    diff: str | None
    # Whether the diff is omitted because DAGs outside the caller's teams also use the file.
    is_restricted: bool
    # When it changed, or when the change was first seen.
    at: datetime
    # Whether it was first seen after the problem began, and so may be later than the problem.
    is_uncertain: bool


def format_label(difference: Difference) -> str:
    kind, name, before, after, _ = difference
    if kind == "conf":
        return "run conf"
    if kind in ("dag_file", "module"):
        directory, _, filename = name.rpartition("/")
        label = f"{directory.rpartition('/')[2]}/{filename}" if filename == "__init__.py" else filename
        suffix = " (newly imported)" if before is None else " (deleted or no longer imported)" if after is None else ""
        return label + suffix
    label = _VERSION_NAMES.get(kind) or f"provider {name.removeprefix('apache-airflow-providers-')}"
    if before is None or after is None:
        return f"{label} {before or after} ({'removed' if before else 'installed'})"
    return f"{label} {_shorten_version(before)} → {_shorten_version(after)}"


def format_labels(differences: Sequence[Difference]) -> str:
    labels = [format_label(difference) for difference in differences[:MAX_LABEL_COUNT]]
    omitted_count = len(differences) - len(labels)
    return ", ".join(labels) + (f" and {omitted_count} more" if omitted_count else "")


def build_changes(
    conn: sa.Connection, visibility: Visibility, differences: Sequence[Difference], problem_at: datetime | None = None
) -> list[ChangeView]:
    edits = [item for item in differences if item.kind in ("dag_file", "module") and item.before and item.after]
    restricted_edits = {item for item in edits if not visibility.is_file_readable(item.name)}
    digests = {digest or "" for item in edits[:MAX_DIFF_COUNT] for digest in (item.before, item.after)}
    texts = load_texts(conn, visibility.source_id, digests)
    return [
        ChangeView(
            kind=item.kind,
            name=item.name,
            label=format_label(item),
            before=item.before if item.kind in ("provider", *_VERSION_NAMES) else None,
            after=item.after if item.kind in ("provider", *_VERSION_NAMES) else None,
            diff=None if item in restricted_edits else _build_diff(item, texts),
            is_restricted=item in restricted_edits,
            at=item.at,
            is_uncertain=problem_at is not None and item.at > problem_at,
        )
        for item in differences
    ]


def _build_diff(difference: Difference, texts: Mapping[str, str]) -> str | None:
    before, after = difference.before, difference.after
    if difference.kind != "conf":
        before, after = texts.get(before or ""), texts.get(after or "")
    if before is None or after is None:
        return None
    # The first two lines name the files.
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]
    if len(lines) > MAX_DIFF_LINES:
        lines[MAX_DIFF_LINES:] = [f"… and {len(lines) - MAX_DIFF_LINES} more lines"]
    return "\n".join(line[:MAX_DIFF_LINE_CHARS] + "…" * (len(line) > MAX_DIFF_LINE_CHARS) for line in lines)


def _shorten_version(version: str) -> str:
    return version[:8] if _COMMIT_HASH.fullmatch(version) else version
