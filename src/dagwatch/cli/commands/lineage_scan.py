import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from dagwatch.cli.app import lineage_app
from dagwatch.cli.options import Flag
from dagwatch.cli.output import AsJson
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.dag_analysis.directory import scan_directory
lazy from dagwatch.dag_analysis.scanner import SourceLink

_VERBS_BY_KIND = {"trigger": "triggers", "sensor": "waits for", "marker": "clears"}


@lineage_app.command(name="scan")
def scan_dag_files(
    directory: Annotated[Path, Parameter(name="FOLDER")],
    /,
    *,
    as_json: AsJson = False,
    strict: Flag = False,
) -> None:
    """List cross-DAG dependencies by analyzing the DAG files, without executing them.

    Parameters
    ----------
    directory
        The DAGs directory, or the repository that contains it.
    strict
        Fail if a dependency targets a DAG or task that does not exist, or if a file is skipped.
    """
    result = scan_directory(directory)
    for link in result.links:
        print(json.dumps(asdict(link)) if as_json else _escape_unprintable(_format_link(link)))
    unresolved = [f"{link.file}:{link.line}: {link.problem}" for link in result.links if link.problem]
    for message in [*(f"{file}: skipped, {reason}" for file, reason in result.skipped.items()), *unresolved]:
        print(_escape_unprintable(message), file=sys.stderr)
    if result.skipped:
        print("Targets were not checked, because a skipped file may define them.", file=sys.stderr)
    summary = f"Dependencies: {len(result.links)}. Unresolved: {len(unresolved)}. Files skipped: {len(result.skipped)}."
    if strict and (unresolved or result.skipped):
        raise DagwatchError(summary)
    if not as_json:
        print(summary)


def _format_link(link: SourceLink) -> str:
    task = f"{link.dag_id or '?'} / {link.task_id or '?'}"
    target = (link.other_dag_id or "?") + (f" / {link.other_task_id}" if link.other_task_id else "")
    return f"{link.file}:{link.line}: {task} {_VERBS_BY_KIND[link.kind]} {target}"


def _escape_unprintable(text: str) -> str:
    return text if text.isprintable() else ascii(text)[1:-1]
