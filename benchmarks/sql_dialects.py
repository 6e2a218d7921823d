"""Scores the tables found in warehouse SQL dialects against model-written statements and expected results.

A file of cases has `@dialect` lines, each followed by lines of `SQL => tables read|tables written`. In the SQL, `\\n`
is a line break; in a table's name, `~` is a space.
"""

from collections.abc import Iterator
from pathlib import Path

from dagwatch.domain.sql.session_analysis import analyze_sql

# The tables read, the tables written, and the parse errors.
type Result = tuple[set[str], set[str], list[str]]


def read_cases(path: Path) -> Iterator[tuple[str, str, Result]]:
    dialect = ""
    for line in path.read_text().splitlines():
        if line.startswith("@"):
            dialect = line[1:]
        elif line:
            sql, _, expected_tables = line.rpartition(" => ")
            reads, writes = ({name.replace("~", " ") for name in part.split()} for part in expected_tables.split("|"))
            yield dialect, sql.replace("\\n", "\n"), (reads, writes, [])


def extract_tables(sql: str, dialect: str) -> Result:
    lineage = analyze_sql(sql, dialect)
    return set(lineage.reads.values()), set(lineage.writes.values()), lineage.errors


def main() -> None:
    cases = list(read_cases(Path(__file__).with_suffix(".txt")))
    misses = [(sql, actual) for dialect, sql, expected in cases if (actual := extract_tables(sql, dialect)) != expected]
    for sql, actual in misses:
        print(" ".join(sql.split()), "=>", actual)
    print(f"Exact: {len(cases) - len(misses)} of {len(cases)} ({1 - len(misses) / len(cases):.1%})")
    print(f"Reported as unparsed: {sum(bool(actual[2]) for _, actual in misses)} of {len(misses)} misses")


if __name__ == "__main__":
    main()
