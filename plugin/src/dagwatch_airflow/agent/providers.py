"""Lists the installed provider packages."""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dagwatch_airflow.facts import Fact


def list_providers() -> list[Fact]:
    """Lists directories on every call, so that it detects an upgrade that did not restart the scheduler."""
    versions: dict[str, str] = {}
    for directory in sys.path:
        with suppress(OSError):
            for path in filter(_is_provider, sorted(Path(directory).glob("*-*.dist-info"))):
                name, _, version = path.stem.rpartition("-")
                if name and version:
                    versions.setdefault(name.lower().replace("_", "-"), version)
    return [{"name": name, "version": version} for name, version in sorted(versions.items())]


@lru_cache(maxsize=5000)
def _is_provider(metadata_directory: Path) -> bool:
    if metadata_directory.name.lower().startswith("apache_airflow_providers_"):
        return True
    entry_points = metadata_directory / "entry_points.txt"
    return entry_points.is_file() and b"[apache_airflow_provider]" in entry_points.read_bytes()
