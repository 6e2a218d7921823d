"""Extracts the cross-DAG dependencies that a set of files declares, and detects those with a missing target."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, cast

from dagwatch.dag_analysis.airflow_stubs import AirflowStub, TaskDefinition
from dagwatch.dag_analysis.import_resolution import ModuleResolver, SourceParseError
from dagwatch.dag_analysis.interpreter_state import MAX_STEPS, StepLimitError
from dagwatch.dag_analysis.statements import Interpreter
from dagwatch.dag_analysis.values import UNKNOWN, Instance, Unknown, Value, get_possible_items, to_string

LinkKind = Literal["trigger", "sensor", "marker"]


@dataclass(frozen=True)
class SourceLink:
    """An id is None if it is not statically known. `other_task_id` is also None if the target is a whole DAG."""

    file: str
    line: int = field(compare=False)
    kind: LinkKind
    dag_id: str | None
    task_id: str | None
    other_dag_id: str | None
    other_task_id: str | None
    # False if it is under an unknown condition, or if its operator has no available source or may change its target.
    is_certain: bool = field(default=True, compare=False)
    # An error message, set if none of the files can define the target.
    problem: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ScanResult:
    links: list[SourceLink]
    # Maps each file that was not fully analyzed to the reason.
    skipped: dict[str, str]


@dataclass
class _IdSet:
    exact_ids: set[str] = field(default_factory=set)
    # The (prefix, suffix) of each partially known id.
    partial_ids: set[tuple[str, str]] = field(default_factory=set)

    def add_id(self, value: Value) -> None:
        text = to_string(value)
        if isinstance(text, Unknown):
            self.partial_ids.add((text.prefix, text.suffix))
        else:
            self.exact_ids.add(text)

    def matches_partial_id(self, name: str) -> bool:
        return any(name.startswith(prefix) and name.endswith(suffix) for prefix, suffix in self.partial_ids)

    def is_absent(self, name: str) -> bool:
        return name not in self.exact_ids and not self.matches_partial_id(name)


def scan_files(files: Mapping[str, str], import_only_files: Collection[str] = ()) -> ScanResult:
    """Analyzes Python files without executing them. `files` maps POSIX paths to source text."""
    resolver = ModuleResolver(files)
    links: list[SourceLink] = []
    skipped = {}
    dag_ids = _IdSet()
    task_ids_by_dag: dict[str | None, _IdSet] = defaultdict(_IdSet)
    for file in sorted(set(files) - set(import_only_files)):
        interpreter = Interpreter(resolver)
        try:
            tree = resolver.parse_file(file)
            # Airflow also skips files that do not look like DAG files.
            if re.search("dag|airflow", files[file], re.IGNORECASE):
                interpreter.run_file(file, tree)
        except SourceParseError as error:
            skipped[file] = str(error)
        except StepLimitError:
            skipped[file] = f"analysis exceeded the limit of {MAX_STEPS:,} steps"
        except RecursionError:
            skipped[file] = "it is nested too deeply"
        except Exception as error:
            # A failure in one file must not discard the results of the others.
            skipped[file] = f"analysis failed ({type(error).__name__}: {error})"
        _collect_ids(interpreter.airflow, dag_ids, task_ids_by_dag)
        links += _extract_links(file, interpreter.airflow)
    if not skipped:
        links = [replace(link, problem=_validate_target(link, dag_ids, task_ids_by_dag)) for link in links]
    return ScanResult(links, skipped)


def _collect_ids(airflow: AirflowStub, dag_ids: _IdSet, task_ids_by_dag: dict[str | None, _IdSet]) -> None:
    for dag_id in airflow.dag_ids:
        dag_ids.add_id(dag_id)
    for task in airflow.tasks:
        attributes = task.instance.attributes
        task_ids_by_dag[_get_dag_id(attributes.get("dag"))].add_id(attributes.get("task_id"))
    for dag in airflow.incomplete_dags:
        task_ids_by_dag[_get_dag_id(dag)].add_id(UNKNOWN)


def _extract_links(file: str, airflow: AirflowStub) -> list[SourceLink]:
    links: dict[tuple[SourceLink, int], SourceLink] = {}
    for task in airflow.tasks:
        attributes = task.instance.attributes
        dag, task_id = attributes.get("dag"), _get_static_id(attributes.get("task_id"))
        # A task that an imported module adds to its own DAG belongs to that module.
        belongs_to_file = task.file == file or (isinstance(dag, Instance) and dag.attributes.get("<file>") == file)
        if task.instance.role == "task" or dag is None or not belongs_to_file:
            continue
        kind = cast(LinkKind, task.instance.role)
        for target in _iter_targets(task):
            link = SourceLink(file, task.line, kind, _get_dag_id(dag), task_id, *target, task.is_certain)
            # Tasks with unknown ids are distinguished by line number.
            links.setdefault((link, 0 if link.dag_id and link.task_id else link.line), link)
    return list(links.values())


def _iter_targets(task: TaskDefinition) -> Iterator[tuple[str | None, str | None]]:
    attributes = task.instance.attributes
    if task.instance.role == "trigger":
        yield _get_static_id(attributes.get("trigger_dag_id")), None
        return
    external_task_ids = attributes.get("external_task_ids")
    task_ids = (
        get_possible_items(external_task_ids)
        if external_task_ids and not isinstance(external_task_ids, str)
        else [attributes.get("external_task_id")]
    )
    for task_id in task_ids:
        yield _get_static_id(attributes.get("external_dag_id")), _get_static_id(task_id)


def _get_static_id(value: Value) -> str | None:
    text = to_string(value)
    # Templates are rendered only when the task runs.
    return text if isinstance(text, str) and text and "{{" not in text and "{%" not in text else None


def _get_dag_id(dag: Value) -> str | None:
    return _get_static_id(dag.attributes.get("dag_id")) if isinstance(dag, Instance) and dag.role == "dag" else None


def _validate_target(link: SourceLink, dag_ids: _IdSet, task_ids_by_dag: dict[str | None, _IdSet]) -> str | None:
    dag_id, task_id = link.other_dag_id, link.other_task_id
    if not link.is_certain or dag_id is None or dag_ids.matches_partial_id(dag_id):
        return None
    if dag_id not in dag_ids.exact_ids:
        return f"DAG {dag_id!r} does not exist{_format_hint(dag_id, [key for key in task_ids_by_dag if key])}"
    if (
        task_id
        and dag_id in task_ids_by_dag
        and task_ids_by_dag[dag_id].is_absent(task_id)
        and task_ids_by_dag[None].is_absent(task_id)
    ):
        return f"DAG {dag_id!r} has no task {task_id!r}{_format_hint(task_id, task_ids_by_dag[dag_id].exact_ids)}"
    return None


def _format_hint(name: str, names: Collection[str]) -> str:
    grouped_names = sorted(candidate for candidate in names if candidate.endswith(f".{name}"))
    # difflib is slow, so only the first 100 names with the same two-character prefix are compared.
    same_prefix_names = sorted(candidate for candidate in names if candidate[:2] == name[:2])[:100]
    close_matches = grouped_names or difflib.get_close_matches(name, same_prefix_names, n=1, cutoff=0.8)
    return f"; did you mean {close_matches[0]!r}?" if close_matches else ""
