from pathlib import Path
from typing import Any

from dagwatch.cli.app import lineage_app
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.text_decoding import decode_text
lazy from dagwatch.domain.sql.dialects import require_dialect
lazy from dagwatch.domain.sql.session_analysis import analyze_sql


@lineage_app.command(name="sql")
def analyze_sql_files(
    *files: Path, dialect: str, database: str | None = None, schema: str | None = None, as_json: AsJson = False
) -> None:
    """List the tables that SQL files read and write. Each file is analyzed as one session.

    Parameters
    ----------
    files
        The SQL files, in UTF-8.
    dialect
        The SQL dialect, such as postgres, snowflake, bigquery, redshift, mysql, tsql, spark or generic.
    database
        The session's database, used for the fully qualified names in --json.
    schema
        The session's schema or search path, used for the fully qualified names in --json.
    """
    if not files:
        raise DagwatchError("Specify at least one SQL file.")
    dialect = require_dialect(dialect)
    rows = (_analyze_file(file, dialect, database, schema) for file in files)
    print_rows(rows, ["file", "reads", "writes", "error"], as_json=as_json)


def _analyze_file(file: Path, dialect: str, database: str | None, schema: str | None) -> dict[str, Any]:
    text, error = "", None
    try:
        text = decode_text(file.read_bytes(), str(file))
    except OSError as os_error:
        error = os_error.strerror
    except DagwatchError as decode_error:
        error = str(decode_error)
    lineage = analyze_sql(text, dialect, database, schema)
    return {
        "file": str(file),
        "reads": sorted(set(lineage.reads.values())),
        "writes": sorted(set(lineage.writes.values())),
        "error": error or "; ".join(dict.fromkeys(lineage.errors)) or None,
        "full_reads": sorted(map(".".join, lineage.reads)),
        "full_writes": sorted(map(".".join, lineage.writes)),
        "columns": [
            {"from": ".".join((*source, source_column)), "to": ".".join((*target, column))}
            for source, source_column, target, column in sorted(lineage.columns)
        ],
    }
