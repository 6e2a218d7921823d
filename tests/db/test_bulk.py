from datetime import UTC, datetime, timedelta, timezone

import pytest
import sqlalchemy as sa

from dagwatch.db.bulk import in_list, read_by_key, select_batch
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.lineage import details

pytestmark = pytest.mark.both_databases
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def make_detail_row(name, value, observed_at=NOON, subject=2**62 + 1):
    return {"subject_id": subject, "name": name, "observed_at": observed_at, "value": value}


def test_edge_case_values_round_trip(db):
    max_offset_time = NOON.astimezone(timezone(timedelta(hours=23, minutes=59)))
    values = {"007": "7", 'a"\\\n{,}é😀': {"a": [1.5, None]}, "null": "null", "": []}
    with db.write() as conn:
        upsert_rows(conn, details, [make_detail_row(name, value, max_offset_time) for name, value in values.items()])
        rows_by_key = read_by_key(conn, details, ("subject_id", "name"), [(2**62 + 1, name) for name in [*values, "7"]])
        rows_in_list = conn.execute(details.select().where(in_list(details.c.name)), {"ids": list(values)}).all()
    for rows in (rows_by_key, rows_in_list):
        assert {row.name: row.value for row in rows} == values
        assert {row.observed_at for row in rows} == {NOON}


def test_latest_row_wins_within_a_batch_and_across_batches(db):
    with db.write() as conn:
        for hours in ([1, 3, 2], [0]):
            rows = [make_detail_row("state", hour, NOON + timedelta(hours=hour)) for hour in hours]
            upsert_rows(conn, details, rows, if_greater="observed_at")
        assert conn.scalar(sa.select(details.c.value)) == 3


def test_each_set_of_parameters_gets_its_own_rows_in_order(db):
    query = sa.select(details.c.name).where(details.c.subject_id == sa.bindparam("subject"))
    query = query.order_by(details.c.name.desc()).limit(sa.bindparam("count", type_=sa.Integer))
    with db.write() as conn:
        upsert_rows(conn, details, [make_detail_row(name, 0, subject=1) for name in "abc"])
        results = select_batch(
            conn, query, [{"subject": subject, "count": count} for subject, count in ((1, 2), (2, 5), (1, 1))]
        )
    assert [[row.name for row in rows] for rows in results] == [["c", "b"], [], ["c"]]
