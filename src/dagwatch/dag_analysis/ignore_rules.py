"""Applies .airflowignore files as Airflow does.

Airflow's dag_ignore_file_syntax setting selects regular expressions (the default in Airflow 2) or globs (the default
in Airflow 3). The DAG files do not show which is in use, so a path is ignored if either syntax ignores it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from dagwatch.domain.text_decoding import decode_text

IGNORE_FILE_NAME = ".airflowignore"


@dataclass(frozen=True)
class IgnoreRules:
    """The rules that apply in one directory: those of its ancestors, followed by its own."""

    # Regular expressions match paths relative to the DAGs directory, wherever their file is.
    dags_directory: Path | None = None
    regexes: tuple[re.Pattern[str], ...] = ()
    # Each glob has the directory of its file.
    globs: tuple[tuple[GitIgnoreSpecPattern, Path], ...] = ()

    def extend_from_file(self, file: Path) -> Self:
        """If `dags_directory` is not known yet, it is assumed to be the directory of `file`."""
        regexes, globs = list(self.regexes), list(self.globs)
        for line in decode_text(file.read_bytes(), str(file)).splitlines():
            if pattern := re.sub(r"\s*#.*", "", line):
                # A pattern may be valid in only one syntax.
                with suppress(re.PatternError):
                    regexes.append(re.compile(pattern))
                with suppress(re.PatternError, ValueError):
                    globs.append((GitIgnoreSpecPattern(pattern), file.parent))
        return type(self)(self.dags_directory or file.parent, tuple(regexes), tuple(globs))

    def is_ignored(self, path: Path, *, is_directory: bool) -> bool:
        """Checks only `path`. The caller also ignores everything inside an ignored directory."""
        return self._matches_globs(path, is_directory) or self._matches_regexes(path)

    def _matches_globs(self, path: Path, is_directory: bool) -> bool:
        for glob, directory in reversed(self.globs):
            pattern = str(glob.pattern).rstrip()
            if pattern.endswith("/") and not is_directory:
                continue
            relative_path = path.relative_to(directory).as_posix() if "/" in pattern.rstrip("/") else path.name
            if glob.match_file(f"{relative_path}/" if is_directory else relative_path):
                return bool(glob.include)
        return False

    def _matches_regexes(self, path: Path) -> bool:
        # Only globs have negation, so a negated pattern shows that the rules are not regular expressions.
        if not self.dags_directory or any(glob.include is False for glob, _ in self.globs):
            return False
        relative_path = path.relative_to(self.dags_directory).as_posix()
        return any(regex.search(relative_path) for regex in self.regexes)
