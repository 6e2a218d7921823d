"""CLI output: tables, progress indicators and JSON lines."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from cyclopts import Parameter
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
lazy from rich.table import Table

AsJson = Annotated[bool, Parameter(name="--json", negative=(), help="Print one JSON object per line.")]


def print_rows(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], *, as_json: bool) -> None:
    """Print a table of `columns`, or with `as_json` every field of each row."""
    if as_json:
        for row in rows:
            print(json.dumps(row))
        return
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.replace("_", " ").upper(), overflow="fold")
    for row in rows:
        table.add_row(*(_format_cell(row[column]) for column in columns))
    Console(markup=False, highlight=False, emoji=False).print(table)


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    # Text from Airflow must not inject terminal escape sequences.
    return "".join(char if char.isprintable() else " " for char in text)


@contextmanager
def open_progress_reporter(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback that reports DAG counts on standard error: a bar in a terminal, otherwise a line every 20%."""
    if not sys.stderr.isatty():
        reported_steps = 0

        def report_progress(completed_count: int, total_count: int) -> None:
            nonlocal reported_steps
            if total_count > 10 and 5 * completed_count // total_count > reported_steps:
                reported_steps = 5 * completed_count // total_count
                print(f"{label}: {completed_count} of {total_count} DAGs", file=sys.stderr)

        yield report_progress
        return
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), "DAGs")
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda completed_count, total_count: bar.update(
            task, completed=completed_count, total=total_count or None
        )
