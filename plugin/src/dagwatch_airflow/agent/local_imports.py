"""Finds the modules of the DAGs directory that a DAG file imports. Files are parsed and never run."""

from __future__ import annotations

import ast
import os
import re
import stat
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 500_000
MAX_MODULES_PER_DAG_FILE = 200

_IMPORT_STATEMENT = re.compile(r"^[ \t]*((?:from[ \t]+[\w.]+[ \t]+)?import[ \t]*(?:\([^()]*\)|[^\n;#]+))", re.MULTILINE)


class FileState(NamedTuple):
    # The time of the last change of the inode. Unlike mtime, a copy cannot preserve it.
    changed_at_ns: int
    inode: int
    size: int


class ImportedName(NamedTuple):
    # The number of leading dots of a relative import.
    level: int
    parts: tuple[str, ...]


class ImportScanner:
    """Caches the imports of each file while its state is unchanged. Call `start_scan` before each pass."""

    def __init__(self) -> None:
        self._names_by_path: dict[str, tuple[FileState, list[ImportedName] | None]] = {}
        self._states: dict[str, FileState | None] = {}
        self._direct_imports: dict[tuple[str, str], list[str] | None] = {}

    def start_scan(self) -> None:
        self._names_by_path = {path: entry for path, entry in self._names_by_path.items() if path in self._states}
        self._states, self._direct_imports = {}, {}

    def get_state(self, path: str) -> FileState | None:
        """Returns None unless `path` is a regular file."""
        if path not in self._states:
            self._states[path] = None
            with suppress(OSError, ValueError):
                if stat.S_ISREG((result := Path(path).stat()).st_mode):
                    self._states[path] = FileState(result.st_ctime_ns, result.st_ino, result.st_size)
        return self._states[path]

    def find_modules(self, fileloc: str, root: str) -> tuple[list[str], bool]:
        """Returns the paths under `root` that `fileloc` imports transitively, and whether the list is complete."""
        visited_paths, queue, is_complete = {fileloc}, deque([fileloc]), True
        module_paths = []
        while queue:
            path = queue.popleft()
            if (imported_paths := self._get_direct_imports(path, root)) is None:
                is_complete = False
                continue
            if path != fileloc:
                module_paths.append(path)
            for imported_path in imported_paths:
                if imported_path not in visited_paths:
                    if len(visited_paths) > MAX_MODULES_PER_DAG_FILE:
                        is_complete = False
                        break
                    visited_paths.add(imported_path)
                    queue.append(imported_path)
        return sorted(module_paths), is_complete

    def _get_direct_imports(self, path: str, root: str) -> list[str] | None:
        if (path, root) not in self._direct_imports:
            names = self._get_imported_names(path)
            paths = {found for name in names or () for found in self._resolve_name(name, path, root)}
            self._direct_imports[path, root] = (
                None if names is None else sorted(found for found in paths if is_inside(found, root))
            )
        return self._direct_imports[path, root]

    def _get_imported_names(self, path: str) -> list[ImportedName] | None:
        if not (state := self.get_state(path)):
            return None
        if path not in self._names_by_path or self._names_by_path[path][0] != state:
            text = read_source(path)
            self._names_by_path[path] = (state, None if text is None else parse_imports(text))
        return self._names_by_path[path][1]

    def _resolve_name(self, name: ImportedName, importer: str, root: str) -> list[str]:
        directory = str(Path(importer).parent)
        if name.level:
            return list(self._iter_module_paths(os.path.normpath(directory + "/.." * (name.level - 1)), name.parts))
        # Airflow puts only `root` on sys.path, but many DAG files add their own directory.
        return list(self._iter_module_paths(root, name.parts)) or list(self._iter_module_paths(directory, name.parts))

    def _iter_module_paths(self, directory: str, parts: tuple[str, ...]) -> Iterator[str]:
        """Importing a.b also runs a/__init__.py. The last of `parts` can be an attribute instead of a module."""
        for part in parts:
            directory = f"{directory}/{part}"
            if self.get_state(path := f"{directory}/__init__.py"):
                yield path
            elif self.get_state(path := f"{directory}.py"):
                yield path
                return


def is_inside(path: str, root: str) -> bool:
    """Symbolic links are resolved, so that one cannot expose a file outside `root`."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def read_source(path: str) -> str | None:
    """Returns None if the file is unreadable or larger than MAX_FILE_BYTES."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError:
        return None
    if len(data) > MAX_FILE_BYTES:
        return None
    try:
        return decode_source(data)
    except (SyntaxError, ValueError, LookupError):
        return data.decode(errors="replace")


def parse_imports(text: str) -> list[ImportedName]:
    """If `text` has a syntax error, each line that resembles an import statement is parsed separately."""
    tree = _parse_source(text)
    trees = [tree] if tree else [_parse_source(statement) for statement in _IMPORT_STATEMENT.findall(text)]
    names = []
    for node in (node for tree in trees if tree for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            names += [ImportedName(0, tuple(alias.name.split("."))) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = tuple(node.module.split(".")) if node.module else ()
            names += [ImportedName(node.level, (*package, alias.name)) for alias in node.names]
            if node.level:
                names.append(ImportedName(node.level, ("__init__",)))
    return names


def _parse_source(text: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)
    return None
