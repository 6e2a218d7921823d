import pytest

from dagwatch.domain.merging import VersionedFields

RELEASED = VersionedFields({"state": 0, "pool": 1}, compact_count=2)
EXTENDED = VersionedFields({"queue": 2, "pool_name": 1, "state": 0}, compact_count=2)


@pytest.mark.parametrize(("pool_version", "expected_column"), [(7, 7), (9, [7, 9])])
def test_existing_row_accepts_a_new_field_and_keeps_the_versions_of_renamed_ones(pool_version, expected_column):
    row = {"state": None, "pool": None, "field_versions": None}
    RELEASED.merge_values(row, {"state": "running"}, 7)
    RELEASED.merge_values(row, {"pool": "default"}, pool_version)
    assert row["field_versions"] == expected_column

    row |= {"pool_name": row.pop("pool"), "queue": None}
    assert EXTENDED.get_version(row["field_versions"], "queue") == 0
    EXTENDED.merge_values(row, {"state": "queued", "pool_name": "older", "queue": "celery"}, 5)
    assert row == {
        "state": "running",
        "pool_name": "default",
        "queue": "celery",
        "field_versions": [7, pool_version, 5],
    }
