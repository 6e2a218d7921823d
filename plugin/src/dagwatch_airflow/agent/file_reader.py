"""Reads the files that Airflow's database lacks: local modules, and DAG files that Airflow cannot import."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timezone

from dagwatch_airflow.agent.local_imports import ImportScanner, is_inside, read_source
from dagwatch_airflow.facts import Fact, get_utc_now, replace_surrogates
from dagwatch_airflow.masking import mask_secrets

MAX_MODULE_COUNT = 5000
# A scan stats every file, which is slow on a network file system. Scans are throttled to 5% of the elapsed time.
_SCAN_DELAY_FACTOR = 20

# Takes (kind, name, value), and returns whether the server has yet to acknowledge that value.
ChangeTracker = Callable[[str, str, object], bool]


class FileReader:
    def __init__(self) -> None:
        self._scanner = ImportScanner()
        self._imports: dict[str, tuple[list[str], bool]] = {}
        self._next_scan_at = 0.0
        self._scanned_at: datetime | None = None
        self._previous_scan_at: datetime | None = None

    def scan_files(self, root_by_fileloc: Mapping[str, str]) -> None:
        """Keeps the previous result if a scan is not due. DAG files that this host does not have are skipped."""
        if (started_at := time.monotonic()) < self._next_scan_at:
            return
        self._previous_scan_at, self._scanned_at = self._scanned_at, get_utc_now()
        self._scanner.start_scan()
        self._imports = {}
        module_paths: set[str] = set()
        for fileloc, root in sorted(root_by_fileloc.items()):
            if self._scanner.get_state(fileloc) and is_inside(fileloc, root):
                paths, is_complete = self._scanner.find_modules(fileloc, root)
                if len(module_paths) + len(set(paths) - module_paths) > MAX_MODULE_COUNT:
                    paths, is_complete = [path for path in paths if path in module_paths], False
                module_paths.update(paths)
                self._imports[fileloc] = (paths, is_complete)
        self._next_scan_at = started_at + _SCAN_DELAY_FACTOR * (time.monotonic() - started_at)

    def has_file(self, fileloc: str) -> bool:
        return fileloc in self._imports

    def read_modules(self, track_change: ChangeTracker) -> Iterator[Fact]:
        """Yields the modules and import lists that changed. A module that is also a DAG file is sent as the latter."""
        for path in sorted({path for paths, _ in self._imports.values() for path in paths} - self._imports.keys()):
            yield from self.read_file("module", path, track_change)
        for fileloc, (paths, is_complete) in self._imports.items():
            if track_change("imports", fileloc, (paths, is_complete)):
                modified_at = max(filter(None, map(self._get_change_time, [fileloc, *paths])))
                # The deletion of a module changes the list, but none of the remaining files.
                is_dated = not self._previous_scan_at or modified_at > self._previous_scan_at
                fields = {"filelocs": paths, "is_complete": is_complete}
                yield {"type": "imports", **self._build_fields(fileloc, modified_at if is_dated else None), **fields}

    def read_file(self, fact_type: str, path: str, track_change: ChangeTracker) -> Iterator[Fact]:
        if track_change(fact_type, path, self._scanner.get_state(path)) and (text := read_source(path)) is not None:
            fields = self._build_fields(path, self._get_change_time(path))
            yield {"type": fact_type, **fields, "text": replace_surrogates(mask_secrets(text))}

    def get_modification_time(self, fileloc: str, text: str) -> datetime | None:
        """Returns when the DAG file was written, if its text on this host is `text`."""
        is_current = self.has_file(fileloc) and (read_source(fileloc) or "").splitlines() == text.splitlines()
        return self._get_change_time(fileloc) if is_current else None

    def _get_change_time(self, path: str) -> datetime | None:
        state = self._scanner.get_state(path)
        return datetime.fromtimestamp(state.changed_at_ns / 1e9, timezone.utc) if state else None

    def _build_fields(self, fileloc: str, modified_at: datetime | None) -> Fact:
        observed_at = get_utc_now()
        return {
            "observed_at": observed_at,
            "fileloc": fileloc,
            # The clock of a file server can be ahead.
            "modified_at": modified_at and min(modified_at, observed_at),
            "unchanged_at": self._previous_scan_at,
        }
