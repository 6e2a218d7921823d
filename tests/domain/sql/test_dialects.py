from pathlib import Path

import pytest

from benchmarks.sql_dialects import extract_tables, read_cases

CASES = list(read_cases(Path(__file__).with_name("dialects.txt")))


@pytest.mark.parametrize(("dialect", "sql", "expected"), CASES, ids=[f"{case[0]} {case[1][:50]}" for case in CASES])
def test_tables_read_and_written(dialect, sql, expected):
    assert extract_tables(sql, dialect) == expected
