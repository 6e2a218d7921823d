import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlglot import exp

from dagwatch.domain.sql.dialects import list_dialects
from dagwatch.domain.sql.redaction import remove_literals
from dagwatch.domain.sql.session_analysis import analyze_sql


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", "SELECT 'it''s', -1.5e3, 0xFF, t1.c2, \"it's 4\", $1", "SELECT '?', -?, ?, t1.c2, \"it's 4\", $1"),
        ("postgres", r"SELECT 'a\', E'b\'c', $x$ d $$ $x$ FROM t", "SELECT '?', E'?', '?' FROM t"),
        ("postgres", "SELECT /* a /* b */ it's */ 1 -- c", "SELECT   ?"),
        ("postgres", "INSERT INTO t VALUES (1, 'a'), (2, NULL);", "INSERT INTO t VALUES (?, '?')"),
        ("postgres", "COPY t FROM stdin;\nAnn\t42\n\\.", "COPY t FROM stdin"),
        ("postgres", "SELECT 'cut sho", "SELECT '?"),
        ("mysql", r"""SELECT "a\"b", 'c\'d', `e'f` # g""", "SELECT '?', '?', `e'f`"),
        ("bigquery", "SELECT '''a'b''', r'\\d', x-1 FROM p-1.d.t", "SELECT '?', r'?', x-? FROM p-1.d.t"),
        ("snowflake", "SELECT $$a$$, v:b // c", "SELECT '?', v:b"),
        ("snowflake", 'CREATE USER u PASSWORD = "pw"', "CREATE USER u PASSWORD = ?"),
        ("oracle", "CREATE USER u IDENTIFIED BY pw", "CREATE USER u IDENTIFIED BY ?"),
        ("clickhouse", "INSERT INTO t FORMAT CSV Ann,x", "INSERT INTO t FORMAT CSV"),
        (
            "redshift",
            "UNLOAD ('SELECT * FROM t WHERE a = ''x''') TO 's3://b'",
            "UNLOAD (SELECT * FROM t WHERE a = '?') TO '?'",
        ),
        (None, 'SELECT * FROM "T" WHERE a = "Ann"', 'SELECT * FROM "T" WHERE a = "?"'),
        (None, "# it's\nSELECT 'Ann'", "# it'?"),
        (None, r"SELECT 'it\'s', 'Ann'", "SELECT '?"),
    ],
)
def test_literals_and_comments_are_removed(dialect, sql, expected):
    assert remove_literals(sql, dialect) == expected


@given(
    st.sampled_from(["postgres", "snowflake", "bigquery", "mysql", "redshift", "tsql", "spark", "sqlite"]),
    st.lists(st.text("'\"\\`$-/*#\n;[", max_size=4).map(lambda noise: f"{noise}Ann{noise}"), min_size=1, max_size=3),
)
def test_string_literals_are_removed_regardless_of_content(dialect, values):
    sql = f"SELECT {', '.join(exp.Literal.string(value).sql(dialect) for value in values)} FROM t"
    assert remove_literals(sql, dialect) == f"SELECT {', '.join([chr(39) + '?' + chr(39)] * len(values))} FROM t"


@given(
    st.sampled_from(list_dialects()),
    st.lists(
        st.sampled_from([*"'\"`();.,*?1x@#[]\0", "SELECT ", "FROM ", "INSERT INTO ", "DROP TABLE ", "USE ", "UPDATE "])
    ),
)
def test_arbitrary_text_does_not_raise(dialect, words):
    analyze_sql("".join(words), dialect)
