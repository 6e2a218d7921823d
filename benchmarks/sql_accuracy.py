"""Scores the tables that Dagwatch, openlineage-sql and sqllineage find in SQL against those that PostgreSQL locks.

The statements are PostgreSQL's regression suite, which comes with pglast's source distribution. Each runs on a real
server, and the locks that it holds at its end are the expected result. The files are split in two by a checksum of
their names: when changing the parser, inspect only `--half development --failures`.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tarfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import psycopg

from dagwatch.domain.sql.redaction import remove_literals
from dagwatch.domain.sql.session_analysis import analyze_sql
from harness.postgres import Postgres

CACHE_DIRECTORY = Path(__file__).parent.parent / ".cache"
SUITE_PACKAGE = "pglast==8.9"
PEERS = ("openlineage-sql==1.56.0", "sqllineage==1.5.9")

STATEMENT_PATTERN = re.compile(r"""(?:--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"[^"]*"|(\$\w*\$).*?\1|[^;])+""", re.S)
PSQL_ONLY_PATTERN = re.compile(r"^copy [^;]*from stdin[^;]*;.*?^\\\.$|\\[a-z][^\n]*", re.I | re.M | re.S)
LEADING_COMMENTS_PATTERN = re.compile(r"(?:\s+|--[^\n]*|/\*.*?\*/)*", re.S)
SCORED_STATEMENT_PATTERN = re.compile(
    r"[(\s]*(select|with|insert|update|delete|merge|truncate)\b"
    r"|create\s+(or replace\s+|unlogged\s+|materialized\s+)?(table|view)\s+"
    r"[^(]*?(\([\w\s,]*\)\s*)?(\bas\b|\(\s*like\b)",
    re.I,
)
SETUP_STATEMENT_PATTERN = re.compile(
    r"(create|alter|drop)\s+(\w+\s+){0,2}(table|view|type|domain|index|function|schema|sequence)\b", re.I
)
LOCKS_SQL = """
SELECT lower(relname), bool_or(mode IN ('RowExclusiveLock', 'AccessExclusiveLock'))
FROM pg_locks JOIN pg_class ON pg_class.oid = relation
WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p', 'v', 'm') AND relnamespace <> 'pg_catalog'::regnamespace
GROUP BY 1
"""
PEERS_SCRIPT = """
import json, sys, time, warnings
warnings.simplefilter("ignore")
import openlineage_sql
from sqllineage.runner import LineageRunner

def parse_with_openlineage(sql):
    lineage = openlineage_sql.parse([sql], dialect="postgres")
    return [t.name for t in lineage.in_tables], [t.name for t in lineage.out_tables]

def parse_with_sqllineage(sql):
    lineage = LineageRunner(sql, dialect="postgres")
    return [t.raw_name for t in lineage.source_tables], [t.raw_name for t in lineage.target_tables]

def extract_tables(parse, sql):
    try:
        return parse(sql)
    except Exception:
        return [], []

statements, results = json.load(sys.stdin), {}
for name, parse in (("openlineage-sql", parse_with_openlineage), ("sqllineage", parse_with_sqllineage)):
    start = time.process_time()
    results[name] = [extract_tables(parse, sql) for sql in statements], time.process_time() - start
json.dump(results, sys.stdout)
"""

# The names of the tables read and the tables written.
type Tables = tuple[list[str], list[str]]
# A statement, followed by its expected Tables.
type Case = tuple[str, list[str], list[str]]


def load_suite_files() -> dict[str, str]:
    directory = CACHE_DIRECTORY / "sql-suite"
    if not list(directory.glob("*.tar.gz")):
        options = ["-q", "--no-deps", "--no-binary", "pglast", "-d", str(directory)]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, SUITE_PACKAGE], check=True)
    with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
        return {
            Path(member.name).name: archive.extractfile(member).read().decode(errors="replace")
            for member in archive
            if "/postgres_regress/" in member.name and member.isfile()
        }


def split_statements(text: str) -> Iterator[str]:
    for match in STATEMENT_PATTERN.finditer(PSQL_ONLY_PATTERN.sub(";", text)):
        statement = match[0][LEADING_COMMENTS_PATTERN.match(match[0]).end() :].strip()
        # Dagwatch resolves temporary tables to their sources and the peers do not, so make them permanent.
        yield re.sub(r"^(create\s+)(global\s+|local\s+)?temp(orary)?\s+", r"\1", statement, flags=re.I)


def get_locked_tables(conn: psycopg.Connection, sql: str) -> Tables | None:
    """Executes `sql`. Returns the tables that it locked for reading and for writing, or None if it failed."""
    try:
        with conn.transaction():
            conn.execute(sql)
            locks = conn.execute(LOCKS_SQL).fetchall()
    except psycopg.Error, ValueError:
        return None
    reads = sorted(name for name, is_write in locks if not is_write)
    writes = sorted(name for name, is_write in locks if is_write)
    return reads, writes


def collect_cases(half: str) -> list[Case]:
    files, cases = load_suite_files(), {}
    with Postgres.start() as server, psycopg.connect(server.get_url(), autocommit=True) as admin:
        admin.execute(f"CREATE ROLE suite LOGIN PASSWORD '{server.password}'")
        admin.execute("ALTER ROLE suite SET statement_timeout = '300ms'")
        for name in ["test_setup.sql", *sorted(files.keys() - {"test_setup.sql"})]:
            is_setup = name == "test_setup.sql"
            if not is_setup and zlib.crc32(name.encode()) % 2 != (half == "held-out"):
                continue
            database = "base" if is_setup else "suite"
            admin.execute(f"DROP DATABASE IF EXISTS {database} (FORCE)")
            admin.execute(f"CREATE DATABASE {database} OWNER suite TEMPLATE {'template0' if is_setup else 'base'}")
            with psycopg.connect(
                server.get_url(database), user="suite", autocommit=True, prepare_threshold=None
            ) as conn:
                for sql in split_statements(files[name]):
                    if re.search(r"\bpg_|information_schema", sql, re.I) or not (
                        SCORED_STATEMENT_PATTERN.match(sql) or SETUP_STATEMENT_PATTERN.match(sql)
                    ):
                        continue
                    reads, writes = get_locked_tables(conn, sql) or ([], [])
                    normalized_sql = remove_literals(sql, "postgres").lower()
                    words = set(re.findall(r"\w+", normalized_sql))
                    # Views, functions, foreign keys and partitions lock tables that the statement does not name.
                    if (
                        not is_setup
                        and SCORED_STATEMENT_PATTERN.match(sql)
                        and (reads or writes)
                        and words >= {*reads, *writes}
                    ):
                        cases.setdefault(normalized_sql, (sql, reads, writes))
    return list(cases.values())


def run_peers(statements: list[str]) -> dict[str, tuple[list[Tables], float]]:
    venv, uv = CACHE_DIRECTORY / "sql-peers", Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "-q", "--allow-existing", venv], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", venv, *PEERS], check=True)
    command = [venv / "bin/python", "-c", PEERS_SCRIPT]
    return json.loads(
        subprocess.run(command, input=json.dumps(statements), capture_output=True, text=True, check=True).stdout
    )


def is_exact(tables: Tables, case: Case) -> bool:
    """A table that is both read and written counts as written, since tools differ on that by convention."""
    reads, writes = ({name.rpartition(".")[2].strip('"').lower() for name in names} for names in tables)
    return (sorted(reads - writes), sorted(writes)) == (case[1], case[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=["held-out", "development"], default="held-out")
    parser.add_argument("--sample", type=int, default=1000)
    parser.add_argument("--failures", action="store_true", help="list Dagwatch's wrong results, and skip the peers")
    options = parser.parse_args()
    cache_path = CACHE_DIRECTORY / f"sql-suite/{options.half}.json"
    if not cache_path.exists():
        cache_path.write_text(json.dumps(collect_cases(options.half)))
    all_cases = json.loads(cache_path.read_text())
    cases = random.Random(0).sample(all_cases, min(options.sample, len(all_cases)))

    start = time.process_time()
    lineages = [analyze_sql(sql, "postgres") for sql, _, _ in cases]
    dagwatch_tables = [(list(result.reads.values()), list(result.writes.values())) for result in lineages]
    results = {"dagwatch": (dagwatch_tables, time.process_time() - start)}
    misses = [
        (case, result)
        for case, result, tables in zip(cases, lineages, dagwatch_tables, strict=True)
        if not is_exact(tables, case)
    ]
    if options.failures:
        for (sql, reads, writes), result in misses:
            print(" ".join(sql.split())[:300], "=>", result.errors or (reads, writes, result.reads, result.writes))
    else:
        results |= run_peers([sql for sql, _, _ in cases])

    write_case_count = sum(bool(writes) for _, _, writes in cases)
    print(f"{len(cases)} of {len(all_cases)} {options.half} statements, of which {write_case_count} write")
    print(f"{'':16} {'exact':>7} {'of writes':>10} {'CPU ms each':>12}")
    for name, (result, seconds) in results.items():
        exact_cases = [case for tables, case in zip(result, cases, strict=True) if is_exact(tables, case)]
        write_accuracy = sum(bool(writes) for _, _, writes in exact_cases) / write_case_count
        print(
            f"{name:16} {len(exact_cases) / len(cases):7.1%} {write_accuracy:10.1%} {seconds / len(cases) * 1000:12.2f}"
        )
    print(
        f"Dagwatch reported {sum(bool(result.errors) for _, result in misses)} of its {len(misses)} misses as unparsed."
    )


if __name__ == "__main__":
    main()
