import pytest

from tests.lineage.events import build_dataset, build_event

TABLE = "db.mart.orders"


def build_output(change):
    return build_dataset(TABLE, lifecycleStateChange={"lifecycleStateChange": change})


@pytest.mark.parametrize(
    ("output", "sql", "expected_writer"),
    [
        *((build_output(change), None, "load") for change in ("DROP", "ALTER", "TRUNCATE")),
        *((build_output(change), None, "other") for change in ("CREATE", "OVERWRITE", "RENAME")),
        (build_output("TRUNCATE") | {"outputFacets": {"outputStatistics": {"rowCount": 5}}}, None, "other"),
        (TABLE, "DROP TABLE IF EXISTS mart.orders", "load"),
        (TABLE, "-- Cleanup\nTRUNCATE TABLE mart.orders", "load"),
        (TABLE, "ALTER TABLE mart.orders ADD COLUMN a int", "load"),
        (TABLE, "TRUNCATE TABLE mart.orders; INSERT INTO mart.orders SELECT * FROM s", "other"),
    ],
)
def test_only_an_output_that_received_data_is_the_last_write(send_events, get_lineage, output, sql, expected_writer):
    send_events(
        build_event("load", writes=[TABLE]),
        build_event("other", writes=[TABLE], kind="START", minute=1, run="r"),
        build_event("other", writes=[output], minute=2, run="r", job_facets=sql and {"sql": {"query": sql}}),
    )
    assert get_lineage("dataset", TABLE)["last_write"]["by"]["name"] == expected_writer


def test_a_dropped_table_has_no_writer(send_events, get_lineage):
    send_events(build_event("cleanup", writes=[build_output("DROP")]))
    dataset = get_lineage("dataset", TABLE)
    assert (dataset["last_write"], dataset["writers"]) == (None, [])
