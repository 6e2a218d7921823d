"""SQL dialect names and their aliases."""

from functools import cache

lazy from sqlglot.dialects import DIALECT_MODULE_NAMES

from dagwatch.domain.errors import DagwatchError

GENERIC = "generic"
# The same grammar as GENERIC, but double quotes always delimit identifiers, not string literals.
ANSI = "ansi"

# Airflow's connection types and OpenLineage's namespace schemes, where they differ from sqlglot's names.
_DIALECT_ALIASES = {
    "awsathena": "athena",
    "gcpbigquery": "bigquery",
    "google_cloud_platform": "bigquery",
    "hive_cli": "hive",
    "hiveserver2": "hive",
    "impala": "hive",
    "mariadb": "mysql",
    "mssql": "tsql",
    "postgresql": "postgres",
    "spark_sql": "spark",
    "sparksql": "spark",
    "sqlserver": "tsql",
    "unitycatalog": "databricks",
}


@cache
def list_dialects() -> list[str]:
    return sorted({*DIALECT_MODULE_NAMES, GENERIC, ANSI} - {"dax", "prql", "solr", "tableau"})


def _find_dialect(name: str) -> str | None:
    return name if name in list_dialects() else _DIALECT_ALIASES.get(name)


def resolve_dialect(name: str | None) -> str:
    """Resolves a connection type or namespace scheme to a dialect. Falls back to GENERIC."""
    return _find_dialect((name or "").lower()) or GENERIC


def require_dialect(name: str) -> str:
    """Resolves user input to a dialect. Raises DagwatchError if `name` is unknown."""
    if dialect := _find_dialect(name.strip().lower()):
        return dialect
    raise DagwatchError(f"Unknown SQL dialect {name!r}. Choose one of: {', '.join(list_dialects())}.")
