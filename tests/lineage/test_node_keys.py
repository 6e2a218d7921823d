import pytest

from dagwatch.domain.facts import DatasetName
from dagwatch.lineage.node_keys import JobKey, TaskKey, get_node_id


@pytest.mark.parametrize(
    ("key", "expected_id"),
    [
        (TaskKey(1, "etl"), 4239630450818952750),
        (TaskKey(1, "etl", "load"), 2048571394839881243),
        (JobKey(1, "spark", "job"), 2712405075638538336),
        (DatasetName("s3://lake", "orders"), 4490224638984160137),
    ],
)
def test_node_ids_equal_those_of_the_first_release(key, expected_id):
    assert get_node_id(key) == expected_id
