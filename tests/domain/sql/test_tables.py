import time

import pytest

from dagwatch.domain.sql import parse
from dagwatch.domain.sql.session_analysis import Statement, analyze_sql, analyze_statements

# Dialect, SQL, tables read, tables written.
CASES = [
    ("postgres", "INSERT INTO s.t SELECT * FROM a JOIN b USING (id) WHERE x IN (SELECT x FROM c)", "a b c", "s.t"),
    ("postgres", "INSERT INTO t SELECT * FROM t", "t", "t"),
    ("postgres", "INSERT INTO t (a, b) VALUES (%s, %(b)s) ON CONFLICT (a) DO UPDATE SET b = $1", "", "t"),
    ("postgres", 'SELECT a INTO "My T" FROM Sales.Orders FOR UPDATE OF Orders', "Sales.Orders", "My T"),
    ("postgres", "UPDATE t x SET a = s.a FROM s, u WHERE x.id = s.id", "s u", "t"),
    ("postgres", "DELETE FROM t USING a, b WHERE t.id = a.id", "a b", "t"),
    ("postgres", "MERGE INTO t USING (SELECT * FROM s) x ON t.id = x.id WHEN MATCHED THEN DELETE", "s", "t"),
    ("postgres", "CREATE TABLE t (LIKE s INCLUDING ALL)", "s", "t"),
    ("postgres", "CREATE TABLE t (id int REFERENCES other (id))", "", "t"),
    ("postgres", "CREATE MATERIALIZED VIEW v AS SELECT * FROM s WITH NO DATA", "s", "v"),
    ("postgres", "REFRESH MATERIALIZED VIEW CONCURRENTLY s.v", "", "s.v"),
    ("postgres", "TRUNCATE a, b RESTART IDENTITY", "", "a b"),
    ("postgres", "COPY t (a) FROM STDIN WITH (FORMAT csv)", "", "t"),
    ("postgres", "COPY t TO '/tmp/x' CSV", "t", ""),
    ("postgres", "COPY (SELECT * FROM t) TO STDOUT", "t", ""),
    ("postgres", "WITH orders AS (SELECT * FROM orders) INSERT INTO t SELECT * FROM orders", "orders", "t"),
    ("postgres", "WITH a AS (SELECT * FROM s) SELECT * FROM a, x.a", "s x.a", ""),
    ("postgres", "WITH a AS (SELECT * FROM b), b AS (SELECT * FROM a) SELECT * FROM b", "b", ""),
    ("postgres", "SELECT * FROM (WITH a AS (SELECT 1) SELECT * FROM a) x, a", "a", ""),
    ("postgres", "WITH RECURSIVE r AS (SELECT * FROM s UNION ALL SELECT * FROM r) SELECT * FROM r", "s", ""),
    ("postgres", "WITH t AS (SELECT * FROM s) INSERT INTO t SELECT * FROM t", "s", "t"),
    ("postgres", "WITH d AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM d", "a", "a b"),
    ("postgres", "SELECT * FROM generate_series(1, 2) g, t WHERE doc ? 'key' AND n > 1.5", "t", ""),
    ("postgres", "INSERT INTO t (a[1]) SELECT x'FF', xmlpi(name n) FROM s WHERE p <<| box '1'", "s", "t"),
    ("postgres", "SELECT a IS DISTINCT FROM b, c ~<~ d FROM s WHERE e IN (SELECT f ~<~ g FROM u)", "s u", ""),
    ("postgres", "SELECT 'FROM a' FROM b -- FROM c", "b", ""),
    ("postgres", "CREATE TEMP TABLE x ON COMMIT DROP AS SELECT * FROM s; INSERT INTO t SELECT * FROM x", "s", "t"),
    ("postgres", "CREATE TEMP TABLE t AS SELECT * FROM public.t; INSERT INTO u SELECT * FROM t", "public.t", "u"),
    ("postgres", "CREATE TABLE x AS TABLE s; INSERT INTO t SELECT * FROM x; DROP TABLE x", "s", "t"),
    ("postgres", "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT * FROM s; CREATE INDEX ON t (a)", "s", "t"),
    (
        "postgres",
        "CREATE TABLE n AS SELECT * FROM s; ALTER TABLE t RENAME TO o; ALTER TABLE n RENAME TO t; DROP TABLE o",
        "s",
        "t",
    ),
    ("postgres", "ALTER TABLE a RENAME TO b; ALTER TABLE c RENAME x TO y", "a", "b"),
    ("postgres", "BEGIN; INSERT INTO a VALUES (1); ROLLBACK; INSERT INTO b VALUES (1)", "", "b"),
    ("postgres", "BEGIN; TRUNCATE a; SAVEPOINT p; TRUNCATE b; ROLLBACK TO SAVEPOINT p; COMMIT", "", "a"),
    ("postgres", "EXPLAIN INSERT INTO a VALUES (1); EXPLAIN ANALYZE INSERT INTO b VALUES (1)", "", "b"),
    ("postgres", "CREATE FUNCTION f() RETURNS void AS $$ DELETE FROM a; DELETE FROM b $$ LANGUAGE sql", "", ""),
    ("redshift", "UNLOAD ('SELECT * FROM s.t WHERE a = ''x''') TO 's3://b/k' IAM_ROLE 'r' PARQUET", "s.t", ""),
    ("redshift", "COPY s.t FROM 's3://b/k' IAM_ROLE 'r' FORMAT AS JSON 'auto' GZIP", "", "s.t"),
    ("redshift", "CREATE TABLE t DISTKEY (a) SORTKEY (a, b) AS SELECT * FROM s", "s", "t"),
    ("redshift", "ALTER TABLE t APPEND FROM s", "s", "t"),
    ("redshift", "SELECT * INTO #x FROM s; INSERT INTO t SELECT * FROM #x", "s", "t"),
    ("snowflake", "CREATE OR REPLACE TRANSIENT TABLE t CLONE d.s.u", "d.s.u", "t"),
    ("snowflake", "CREATE TABLE t LIKE s", "s", "t"),
    ("snowflake", "INSERT OVERWRITE INTO t SELECT * FROM s, LATERAL FLATTEN(input => s.a)", "s", "t"),
    ("snowflake", "COPY INTO t FROM (SELECT $1 FROM @stage/2026/01) FILE_FORMAT = (TYPE = CSV)", "", "t"),
    ("snowflake", "COPY INTO @stage/x FROM t", "t", ""),
    ("snowflake", "COPY INTO 's3://b/k' FROM (SELECT * FROM t)", "t", ""),
    ("snowflake", "INSERT ALL INTO a INTO b SELECT * FROM IDENTIFIER('d.s.t'), TABLE('u')", "d.s.t u", "a b"),
    ("snowflake", "CREATE TABLE n AS SELECT * FROM s; ALTER TABLE t SWAP WITH n; DROP TABLE n", "s", "t"),
    ("snowflake", "CREATE TEMPORARY TABLE d.s.x AS SELECT * FROM s; INSERT INTO t SELECT * FROM d.s.x", "s", "t"),
    ("snowflake", "CREATE DYNAMIC TABLE t TARGET_LAG = '1 hour' WAREHOUSE = w AS SELECT * FROM s", "s", "t"),
    (
        "bigquery",
        "CREATE TABLE `p.d.t` PARTITION BY day AS SELECT * FROM my-p-123.d.s x, x.items",
        "my-p-123.d.s",
        "p.d.t",
    ),
    ("bigquery", "MERGE d.t USING d.s ON FALSE WHEN NOT MATCHED THEN INSERT ROW", "d.s", "d.t"),
    ("bigquery", "DELETE d.t WHERE day < (SELECT MAX(day) FROM d.s)", "d.s", "d.t"),
    ("bigquery", "DECLARE d DATE DEFAULT (SELECT MAX(day) FROM d.s); BEGIN DELETE d.t WHERE TRUE; END", "d.s", "d.t"),
    ("bigquery", "EXPORT DATA OPTIONS (uri = 'gs://b/*') AS SELECT * FROM d.t", "d.t", ""),
    ("bigquery", "LOAD DATA OVERWRITE d.t FROM FILES (uris = ['gs://b/*'])", "", "d.t"),
    ("bigquery", "CREATE PROCEDURE d.p() BEGIN DELETE d.a WHERE TRUE; DELETE d.b WHERE TRUE; END", "", ""),
    ("mysql", "REPLACE INTO t SELECT * FROM `s`", "s", "t"),
    ("mysql", "UPDATE s JOIN t x ON x.id = s.id SET x.a = s.a", "s", "t"),
    ("mysql", "DELETE x FROM t x JOIN s ON x.id = s.id", "s", "t"),
    ("mysql", "CREATE TABLE n SELECT * FROM s; RENAME TABLE t TO o, n TO t; DROP TABLE o", "s", "t"),
    ("mysql", "SELECT 1 FROM DUAL", "", ""),
    ("tsql", "UPDATE x SET a = 1 FROM dbo.[t] x JOIN s ON x.id = s.id", "s", "dbo.t"),
    ("tsql", "SELECT TOP 5 * INTO #x FROM s\nGO\nINSERT INTO t SELECT * FROM #x", "s", "t"),
    ("tsql", "WITH r AS (SELECT * FROM s UNION ALL SELECT * FROM r) SELECT * FROM r", "s", ""),
    ("tsql", "WITH x AS (SELECT * FROM t) DELETE FROM x WHERE n > 1", "", "t"),
    ("hive", "FROM s INSERT OVERWRITE TABLE a SELECT x INSERT INTO b SELECT y", "s", "a b"),
    (
        "spark",
        "INSERT OVERWRITE TABLE d.t PARTITION (day = '1') SELECT * FROM s LATERAL VIEW explode(a) e AS b",
        "s",
        "d.t",
    ),
    ("spark", "CREATE OR REPLACE TEMP VIEW v AS SELECT * FROM s; INSERT INTO t SELECT * FROM v", "s", "t"),
    ("spark", "INSERT OVERWRITE DIRECTORY '/x' SELECT /*+ BROADCAST(x) */ * FROM t x", "t", ""),
    ("databricks", "CREATE TABLE t DEEP CLONE s", "s", "t"),
    ("clickhouse", "CREATE MATERIALIZED VIEW v TO t AS SELECT * FROM s", "s", "t v"),
    ("sqlite", "INSERT OR REPLACE INTO t SELECT * FROM s", "s", "t"),
    ("duckdb", "CREATE TABLE t AS SELECT * FROM 'file.csv' JOIN s USING (id)", "s", "t"),
    ("oracle", "INSERT INTO t SELECT q'[it's]' FROM s", "s", "t"),
]


@pytest.mark.parametrize(("dialect", "sql", "reads", "writes"), CASES)
def test_tables_read_and_written(dialect, sql, reads, writes):
    lineage = analyze_sql(sql, dialect)
    assert lineage.errors == []
    assert (" ".join(sorted(lineage.reads.values())), " ".join(sorted(lineage.writes.values()))) == (reads, writes)


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", 'TRUNCATE T, "T", Other.t', "Db.other.t Db.sch.T Db.sch.t"),
        ("postgres", "SET search_path TO 'a', public; TRUNCATE t; RESET search_path; TRUNCATE u", "Db.a.t Db.sch.u"),
        ("postgres", "BEGIN; SET LOCAL search_path = a; TRUNCATE t; COMMIT; TRUNCATE u", "Db.a.t Db.sch.u"),
        ("postgres", "ALTER TABLE a.n RENAME TO t; ALTER TABLE a.u SET SCHEMA b", "Db.a.t Db.b.u"),
        ("snowflake", 'TRUNCATE t; TRUNCATE "t"; TRUNCATE x..t', "DB.SCH.T DB.SCH.t X.PUBLIC.T"),
        ("snowflake", "USE x; TRUNCATE t; USE SCHEMA y; TRUNCATE t; USE ROLE r", "X.PUBLIC.T X.Y.T"),
        ("bigquery", "TRUNCATE TABLE Data.Orders", "Db.Data.Orders"),
        ("mysql", "TRUNCATE t; USE shop; TRUNCATE t", "Sch.t shop.t"),
        ("databricks", "USE CATALOG C; USE S; TRUNCATE TABLE T", "c.s.t"),
    ],
)
def test_defaults_and_letter_case_are_applied(dialect, sql, expected):
    assert " ".join(sorted(map(".".join, analyze_sql(sql, dialect, "Db", "Sch").writes))) == expected


def test_a_search_path_finds_the_schema_that_has_the_table():
    statement = Statement("INSERT INTO t SELECT * FROM s", "db", "a, b")
    lineage = analyze_statements([statement], "postgres", lambda name: [] if name == ("db", "b", "s") else None)
    assert ([*lineage.reads], [*lineage.writes]) == ([("db", "b", "s")], [("db", "a", "t")])


def test_connections_share_no_temporary_tables():
    first, second = Statement("CREATE TEMP TABLE x AS SELECT * FROM s"), Statement("DELETE FROM x", connection_index=1)
    assert [*analyze_statements([first, second], "postgres").writes] == [("public", "x")]


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO t SELEC * FRM s",
        "hello world",
        "INSERT INTO t SELECT a, b FORM s WHERE c",
        "INSERT INTO t SELECT * FROM s WHERE a =",
        "DELETE FROM t WHERE a = 1 TRUNCATE TABLE u",
        "CALL load_all()",
        "EXECUTE IMMEDIATE 'DELETE FROM t'",
        "INSERT INTO {{ params.table }} SELECT * FROM s",
        "INSERT INTO IDENTIFIER($name) SELECT * FROM s",
        "INSERT INTO t SELECT * FROM s WHERE a = 'cut sho",
        "SELECT " + "(" * 5000 + "1" + ")" * 5000 + " FROM s",
        "SELECT " + "a + " * 100_000 + "a FROM s",
    ],
    ids=lambda sql: sql[:30],
)
def test_unparsable_sql_reports_an_error_and_no_tables(sql):
    lineage = analyze_sql(sql, "snowflake")
    assert lineage.errors
    assert not lineage.reads and not lineage.writes


def test_one_unparsable_statement_does_not_affect_the_others():
    lineage = analyze_sql("CALL f(); INSERT INTO t SELECT * FROM s", "postgres")
    assert (len(lineage.errors), [*lineage.writes.values()]) == (1, ["t"])


def test_parsing_times_out_after_max_cpu_s(monkeypatch):
    monkeypatch.setattr(parse, "MAX_CPU_S", 0.02)
    assert "to parse" in analyze_sql("SELECT " + "f(a, b), " * 20_000 + "a FROM s", "postgres").errors[0]


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "sql",
    ["SELECT " + "STRUCT(" * 30, "SELECT " + "LIST(" * 60 + "INT," * 10_000],
    ids=["exponential", "without-calls-to-public-methods"],
)
def test_backtracking_is_interrupted_at_max_cpu_s(monkeypatch, sql):
    monkeypatch.setattr(parse, "MAX_CPU_S", 0.2)
    started_at = time.thread_time()
    assert analyze_sql(sql, "trino").errors == ["Took more than 0.2 s to parse"]
    assert time.thread_time() - started_at < 1


def test_an_unsupported_statement_is_reported_but_not_logged(caplog):
    assert analyze_sql("CREATE TABLE t AS NONSENSE OF u", "postgres").errors
    assert not caplog.records


def test_statements_that_differ_only_in_literals_are_parsed_once(monkeypatch):
    analyze_sql("INSERT INTO once VALUES (1, 'a') -- first", "postgres")
    monkeypatch.setattr(parse, "extract_operations", None)
    assert analyze_sql("INSERT INTO once VALUES (2, 'b'), (3, NULL) /* second */", "postgres").errors == []


def trace_columns(sql, known_columns=None, dialect="postgres"):
    lineage = analyze_statements([Statement(sql)], dialect, lambda name: (known_columns or {}).get(name[-1]))
    return sorted(
        f"{source[-1]}.{source_column}>{target[-1]}.{column}"
        for source, source_column, target, column in lineage.columns
    )


@pytest.mark.parametrize(
    ("sql", "known_columns", "expected"),
    [
        ("INSERT INTO t (x, y) SELECT a + b, ? FROM s WHERE c", None, "s.a>t.x s.b>t.x"),
        ("INSERT INTO t SELECT a FROM s", None, ""),
        ("INSERT INTO t SELECT * FROM s", {"t": ["x", "y"], "s": ["a", "b"]}, "s.a>t.x s.b>t.y"),
        ("INSERT INTO t (x, y) SELECT *, a FROM s", None, ""),
        ("CREATE TABLE t AS SELECT a, u.b AS c FROM s JOIN u ON TRUE", None, "u.b>t.c"),
        ("CREATE TABLE t AS SELECT a FROM s JOIN u ON TRUE", {"u": ["b"]}, "s.a>t.a"),
        (
            "CREATE VIEW t (x) AS WITH c AS (SELECT a AS b FROM s) SELECT b FROM c UNION SELECT d FROM u",
            None,
            "s.a>t.x u.d>t.x",
        ),
        ("CREATE TABLE t AS SELECT (SELECT max(u.b) FROM u WHERE u.k = s.k) AS m FROM s", None, "u.b>t.m"),
        ("CREATE TABLE t AS SELECT a FROM (SELECT * FROM s) x", None, "s.a>t.a"),
        ("UPDATE t SET x = s.a, y = t.y + ? FROM s", None, "s.a>t.x"),
        (
            "MERGE INTO t USING s ON TRUE WHEN MATCHED THEN UPDATE SET x = s.a "
            "WHEN NOT MATCHED THEN INSERT (y) VALUES (b)",
            None,
            "s.a>t.x s.b>t.y",
        ),
        ("CREATE TEMP TABLE x AS SELECT * FROM s; INSERT INTO t (b) SELECT a FROM x", None, "s.a>t.b"),
        ("CREATE TABLE n (x int); INSERT INTO n SELECT a FROM s; ALTER TABLE n RENAME TO t", None, "s.a>t.x"),
        (
            "INSERT INTO t SELECT * FROM s JOIN u USING (k)",
            {"t": ["x", "y", "z"], "s": ["a", "k"], "u": ["k", "b"]},
            "s.a>t.y s.k>t.x u.b>t.z u.k>t.x",
        ),
    ],
)
def test_columns_are_traced_only_when_unambiguous(sql, known_columns, expected):
    assert " ".join(trace_columns(sql, known_columns)) == expected
