"""A statement that adds no data, such as DROP or TRUNCATE, is not a dataset's last write."""

import pytest

from dagwatch.domain.sql.session_analysis import Statement, analyze_sql, analyze_statements


@pytest.mark.parametrize(
    ("dialect", "sql", "has_data"),
    [
        ("postgres", "TRUNCATE t", False),
        ("postgres", "DELETE FROM t WHERE day < 5", False),
        ("postgres", "CREATE TABLE IF NOT EXISTS t (a int)", False),
        ("postgres", "CREATE TABLE t (LIKE s)", False),
        ("postgres", "INSERT INTO t SELECT * FROM s; TRUNCATE t", False),
        ("postgres", "CREATE TABLE n (a int); ALTER TABLE n RENAME TO t", False),
        ("postgres", "TRUNCATE t; INSERT INTO t SELECT * FROM s", True),
        ("postgres", "INSERT INTO t VALUES (1); DELETE FROM t WHERE a = 2", True),
        ("postgres", "DROP TABLE t; CREATE TABLE t AS SELECT * FROM s", True),
        ("postgres", "ALTER TABLE n RENAME TO t", True),
        ("postgres", "COPY t FROM STDIN", True),
        ("postgres", "REFRESH MATERIALIZED VIEW t", True),
        ("postgres", "CREATE VIEW t AS SELECT * FROM s", True),
        ("snowflake", "CREATE TABLE t CLONE s", True),
        ("databricks", "RESTORE TABLE t TO VERSION AS OF 1", True),
        ("hive", "CREATE EXTERNAL TABLE t (a int) LOCATION '/data'", True),
        ("hive", "LOAD DATA INPATH '/data' INTO TABLE t", True),
    ],
)
def test_sql_that_adds_no_data_is_distinguished(dialect, sql, has_data):
    lineage = analyze_sql(sql, dialect)
    assert (list(lineage.writes.values()), len(lineage.writes_without_data)) == (["t"], 0 if has_data else 1)


@pytest.mark.parametrize(
    ("sql", "expected_count"),
    [("DROP TABLE d.t", 0), ("ALTER TABLE d.t ADD COLUMN a INT64", 0), ("TRUNCATE TABLE d.t", 0), ("", 1)],
)
def test_the_target_that_a_warehouse_recorded_needs_a_statement_that_adds_data(sql, expected_count):
    lineage = analyze_statements([Statement(sql, "p", writes=(("p", "d", "t"),))], "bigquery")
    assert len(lineage.writes.keys() - lineage.writes_without_data) == expected_count
