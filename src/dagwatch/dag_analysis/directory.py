"""Scans a directory of DAG files."""

import os
from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path

from dagwatch.dag_analysis.ignore_rules import IGNORE_FILE_NAME, IgnoreRules
from dagwatch.dag_analysis.scanner import ScanResult, scan_files
from dagwatch.domain.errors import DagwatchError


def scan_directory(directory: Path) -> ScanResult:
    """Like `scan_files`, but the paths in the result are relative to `directory`."""
    if not directory.is_dir():
        raise DagwatchError(f"{directory} is not a directory. Pass the directory that contains the DAG files.")
    root = directory.resolve()
    paths, ignored = _find_python_files(root)
    if not paths:
        raise DagwatchError(f"There are no Python files in {directory}.")
    # Airflow imports modules from these siblings of the DAGs directory, but does not search them for DAGs.
    for name in ("plugins", "config", "include") if root.name == "dags" else ():
        sibling_paths, _ = _find_python_files(root.parent / name)
        paths += sibling_paths
        ignored |= {path.as_posix() for path in sibling_paths}
    files, skipped = {}, {}
    for path in paths:
        try:
            files[path.as_posix()] = decode_source(path.read_bytes())
        except OSError as error:
            skipped[path.as_posix()] = f"it cannot be read: {error.strerror}"
        except SyntaxError, UnicodeError, LookupError:
            skipped[path.as_posix()] = "it is not valid in UTF-8 or in its declared encoding. Save it as UTF-8."
    result = scan_files(files, ignored)
    skipped = {file: reason for file, reason in skipped.items() if file not in ignored} | result.skipped

    def to_relative_path(file: str) -> str:
        return Path(file).relative_to(root).as_posix()

    return ScanResult(
        [
            replace(link, file=to_relative_path(link.file), problem=None if skipped else link.problem)
            for link in result.links
        ],
        {to_relative_path(file): reason for file, reason in sorted(skipped.items())},
    )


def _find_python_files(root: Path) -> tuple[list[Path], set[str]]:
    """Returns the Python files under `root`, and the subset that `.airflowignore` excludes from Airflow's parser."""
    paths: list[Path] = []
    ignored: set[str] = set()
    ignored_directories: set[Path] = set()
    rules_by_directory: dict[Path, IgnoreRules] = {}
    visited = set()
    for directory_name, subdirectories, names in os.walk(root, followlinks=True):
        directory = Path(directory_name)
        if directory.resolve() in visited or (directory != root and "pyvenv.cfg" in names):
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != "node_modules"
        )
        files = [directory / name for name in names if name.endswith(".py") and not name.startswith(".")]
        files = [file for file in files if file.is_file()]
        paths += files
        rules = rules_by_directory.get(directory.parent, IgnoreRules())
        if directory.parent in ignored_directories or rules.is_ignored(directory, is_directory=True):
            ignored_directories.add(directory)
            ignored.update(file.as_posix() for file in files)
            continue
        if directory.name == "dags" and not rules.dags_directory:
            rules = IgnoreRules(dags_directory=directory)
        if (directory / IGNORE_FILE_NAME).is_file():
            rules = rules.extend_from_file(directory / IGNORE_FILE_NAME)
        rules_by_directory[directory] = rules
        ignored.update(file.as_posix() for file in files if rules.is_ignored(file, is_directory=False))
    return paths, ignored
