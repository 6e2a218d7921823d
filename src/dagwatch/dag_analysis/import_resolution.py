"""Resolves imports to files, without knowing Airflow's sys.path."""

import ast
import posixpath
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile

MAX_FILE_CHARACTERS = 2_000_000
# Directories that Airflow or common container images add to sys.path.
_SEARCH_PATH_DIRECTORIES = ("dags", "plugins", "config", "include", "src")

# ast.parse emits warnings about the parsed code, such as for an invalid escape sequence.
warnings.filterwarnings("ignore", module="<dag file>")


class SourceParseError(Exception):
    pass


class ModuleResolver:
    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files
        self._trees: dict[str, ast.Module | None] = {}
        self._stems_by_name: dict[str, set[str]] = defaultdict(set)
        levels = zip(*(file.split("/")[:-1] for file in files), strict=False)
        common_levels = takewhile(lambda parts: len(set(parts)) == 1, levels)
        self._common_parent = posixpath.dirname("".join(f"{part}/" for part, *_ in common_levels))
        for file in files:
            stem = file.removesuffix(".py")
            while name := posixpath.basename(stem):
                self._stems_by_name[name].add(stem)
                stem = posixpath.dirname(stem)

    def parse_file(self, file: str) -> ast.Module:
        if tree := self._trees.get(file):
            return tree
        text = self._files[file]
        if len(text) > MAX_FILE_CHARACTERS:
            raise SourceParseError(f"it has more than {MAX_FILE_CHARACTERS:,} characters")
        try:
            # Airflow's API returns the source with its byte order mark, which ast.parse rejects in a str.
            return ast.parse(text.encode().decode("utf-8-sig"), "<dag file>")
        except SyntaxError as error:
            location = f" on line {error.lineno}" if error.lineno else ""
            raise SourceParseError(f"syntax error{location}: {error.msg}") from error
        except ValueError as error:
            raise SourceParseError(f"syntax error: {error}") from error
        except (RecursionError, MemoryError) as error:
            raise SourceParseError("it is nested too deeply") from error

    def parse_imported_file(self, file: str) -> ast.Module | None:
        """Like `parse_file`, but caches the tree for other importers, and returns None on a parse error."""
        if file not in self._trees:
            try:
                self._trees[file] = self.parse_file(file)
            except SourceParseError:
                self._trees[file] = None
        return self._trees[file]

    def has_module(self, stem: str) -> bool:
        return stem in self._stems_by_name.get(posixpath.basename(stem), ())

    def find_file(self, stem: str) -> str | None:
        return next((file for file in (posixpath.join(stem, "__init__.py"), f"{stem}.py") if file in self._files), None)

    def find_import_root(self, name: str, importer: str) -> str | None:
        """Returns the directory that contains the dotted module `name`, or None if it is missing or ambiguous."""
        parts = name.split(".")
        if _is_installed_module(parts):
            return None
        relative_path = "/".join(parts)
        stems = self._stems_by_name.get(parts[-1], ())
        roots = sorted(
            (stem.removesuffix(relative_path) for stem in stems if f"/{stem}".endswith(f"/{relative_path}")), key=len
        )
        if not roots:
            return None
        ancestor_roots = [root for root in roots if importer.startswith(root)]
        # As in Python, a module takes precedence over a namespace package of the same name.
        ancestor_roots = [root for root in ancestor_roots if self.find_file(root + relative_path)] or ancestor_roots
        modifies_sys_path = "sys.path" in self._files[importer]
        if ancestor_roots and modifies_sys_path:
            return ancestor_roots[-1]
        search_path_roots = [root for root in roots if posixpath.basename(root.rstrip("/")) in _SEARCH_PATH_DIRECTORIES]
        if ancestor_roots:
            return next((root for root in ancestor_roots if root in search_path_roots), ancestor_roots[0])
        # Elsewhere, a single-file module is more likely than a package to be an unrelated module with the same name.
        is_package = len(parts) > 1 or any(f"{root}{relative_path}.py" not in self._files for root in roots)
        candidates = search_path_roots or (roots if modifies_sys_path or is_package else [])
        return candidates[0] if len(candidates) == 1 else None

    def find_relocated_module(self, name: str, imported_names: list[str]) -> str | None:
        """Returns the stem of a module such as `company.dags.kit`, if the directory is deployed under another path."""
        parts = name.split(".")
        for start in range(1, 0 if _is_installed_module(parts) else len(parts) + (parts[-1] == "dags")):
            stem = posixpath.join(self._common_parent, *parts[start:])
            text = self._files.get(self.find_file(stem) or "", "")
            if f"from {name} " not in text and all(
                self.has_module(posixpath.join(stem, imported_name))
                or re.search(rf"\b{re.escape(imported_name)}\b", text)
                for imported_name in imported_names
            ):
                return stem
        return None


def _is_installed_module(parts: list[str]) -> bool:
    is_airflow = parts[0] == "airflow" and parts[1:2] not in (["dags"], ["include"])
    return is_airflow or parts[0] in sys.stdlib_module_names
