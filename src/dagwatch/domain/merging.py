"""Merges observations field by field, so that their order and repetition do not affect the result.

Each field keeps the value with the highest version. A version packs a rank, an observation time and an end flag.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

Row = dict[str, Any]
type StoredVersions = int | list[int] | None

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_RANK_SHIFT = 60


def make_version(observed_at: datetime, rank: int, *, has_ended: bool = False) -> int:
    """The higher rank wins, then the later `observed_at`, then an end over a start observed at the same instant."""
    return rank << _RANK_SHIFT | max(0, (observed_at - _EPOCH) // _MICROSECOND) << 1 | has_ended


def get_observed_at(version: int) -> datetime:
    return _EPOCH + (version % (1 << _RANK_SHIFT) >> 1) * _MICROSECOND


def replace_observed_at(version: int, observed_at: datetime) -> int:
    return make_version(observed_at, version >> _RANK_SHIFT, has_ended=bool(version & 1))


class VersionedFields:
    """The merged fields of one table, each with its index in the row's `field_versions` column.

    The column holds a list of versions, or one integer that is the version of the first `compact_count` indexes.
    Indexes and `compact_count` are part of the stored format and never change. A new field takes the next unused
    index, and has version 0 in existing rows.
    """

    def __init__(self, indexes: Mapping[str, int], *, compact_count: int) -> None:
        self.indexes = indexes
        self._compact_count = compact_count
        self._length = max(compact_count, max(indexes.values()) + 1)

    def get_version(self, stored: StoredVersions, field: str) -> int:
        """Returns 0 for a field that no fact has reported."""
        return self._expand_versions(stored)[self.indexes[field]]

    def merge_values(self, row: Row, values: Mapping[str, Any], version: int) -> None:
        versions = self._expand_versions(row["field_versions"])
        for field, index in self.indexes.items():
            if field in values and (
                version > versions[index]
                or (version == versions[index] and _get_tiebreak_key(values[field]) > _get_tiebreak_key(row[field]))
            ):
                row[field], versions[index] = values[field], version
        row["field_versions"] = versions[0] if versions == self._expand_versions(versions[0]) else versions

    def _expand_versions(self, stored: StoredVersions) -> list[int]:
        versions = stored if isinstance(stored, list) else [stored or 0] * self._compact_count
        return versions + [0] * (self._length - len(versions))


def _get_tiebreak_key(value: object) -> tuple[bool, str]:
    return value is not None, str(value.timestamp() if isinstance(value, datetime) else value)
