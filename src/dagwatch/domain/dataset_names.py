"""Canonicalizes dataset names. The result follows OpenLineage's naming conventions where they apply."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from dagwatch.domain.facts import DatasetName
from dagwatch.domain.lineage_facts import TaskName
from dagwatch.domain.partitions import DATE_PLACEHOLDER, strip_path_dates, strip_table_dates


class StoreConvention(NamedTuple):
    # How the store folds an unquoted identifier: "lower", "upper", "any" (case-insensitive even if quoted) or "exact".
    case: str
    port: int | None = None


TABLE_STORES = {
    "awsathena": StoreConvention("any"),
    "bigquery": StoreConvention("exact"),
    "cassandra": StoreConvention("lower", 9042),
    "clickhouse": StoreConvention("exact", 8123),
    "databricks": StoreConvention("any"),
    "db2": StoreConvention("upper", 50000),
    "duckdb": StoreConvention("any"),
    "hive": StoreConvention("any", 9083),
    "mssql": StoreConvention("any", 1433),
    "mysql": StoreConvention("any", 3306),
    "oracle": StoreConvention("upper", 1521),
    "postgres": StoreConvention("lower", 5432),
    "presto": StoreConvention("any", 8080),
    "redshift": StoreConvention("any", 5439),
    "snowflake": StoreConvention("upper"),
    "sqlite": StoreConvention("any"),
    "teradata": StoreConvention("any", 1025),
    "trino": StoreConvention("any", 8080),
    "vertica": StoreConvention("any", 5433),
}
_MAX_NAME_LENGTH = 8000
_BUCKET_STORES = {"s3", "gs", "abfss", "wasbs", "oss"}
_FILE_STORES = {"file", "hdfs", "dbfs", "ftp", "sftp"}
_OTHER_DEFAULT_PORTS = {"kafka": 9092, "mongodb": 27017, "ftp": 21, "sftp": 22}
_SCHEME_ALIASES = {
    "abfs": "abfss",
    "athena": "awsathena",
    "databricks_unity_catalog": "databricks",
    "gcs": "gs",
    "mariadb": "mysql",
    "postgresql": "postgres",
    "s3a": "s3",
    "s3n": "s3",
    "sqlserver": "mssql",
    "unitycatalog": "databricks",
    "wasb": "wasbs",
}
_URI = re.compile(r"(?:jdbc:)?([a-z][a-z0-9.-]*)(?:\+\w+)?:(?://([^/]*)|(?=/))(.*)", re.IGNORECASE | re.DOTALL)
_HOST_AND_PORT = re.compile(r"(.*?)(?::(\d{1,5}|none))?", re.DOTALL)
# Airflow's provider appends ".us-west-1.aws" to an account locator without a region, and ".aws" to one with a region.
_SNOWFLAKE_SUFFIX = re.compile(r"(\.us-west-1(?=\.aws))?(\.aws)?(\.privatelink)?(\.snowflakecomputing\.com)?$")
_IDENTIFIER = re.compile(r'"((?:[^"]|"")+)"|`([^`]+)`|\[([^\]]+)\]|([^.]+)')
_TASK_ODDRN = re.compile(r"//airflow/(?:.*?/)?dags/([^/]+)(?:/tasks/([^/]+))?(?:/.*)?", re.DOTALL)
_TABLE_LEVELS = ("project", "catalogs", "databases", "keyspaces", "datasets", "schemas", "tables", "views")


@lru_cache(maxsize=50_000)
def canonicalize_dataset(namespace: str, name: str) -> DatasetName:
    """Returns the name that a dataset is stored under. Identifiers that were quoted in SQL must be quoted in `name`."""
    scheme, host, path = _split_uri(namespace)
    root = _build_namespace_root(scheme, host)
    name = name.strip().replace("\x00", "\ufffd")
    if scheme in TABLE_STORES:
        if scheme == "bigquery":
            name = f"{host}.{name}" if host and name.count(".") < 2 else re.sub(r":(?=[^.]+\.[^.]+$)", ".", name)
        return DatasetName(
            root + path * (scheme in ("sqlite", "duckdb")), _normalize_table_name(scheme, strip_table_dates(name))
        )
    if scheme in _BUCKET_STORES or scheme in _FILE_STORES:
        normalized_path = "/".join(part for part in strip_path_dates(f"{path}/{name}").split("/") if part)
        return DatasetName(root, f"/{normalized_path}" if scheme in _FILE_STORES else normalized_path or "/")
    return DatasetName(root + path, strip_path_dates(name))


def canonicalize_namespace(namespace: str) -> str:
    return canonicalize_dataset(namespace, "table").namespace


def is_table(dataset: DatasetName) -> bool:
    return dataset.namespace.partition(":")[0] in TABLE_STORES


def parse_declared_dataset(declared: str | DatasetName) -> DatasetName | TaskName | None:
    """Parses an inlet or outlet. Returns None if it is empty, too long, or contains an unrendered template."""
    if len(str(declared)) > _MAX_NAME_LENGTH:
        return None
    if isinstance(declared, DatasetName):
        dataset = canonicalize_dataset(declared.namespace, declared.name)
    elif task_match := _TASK_ODDRN.fullmatch(declared.strip()):
        return None if "{{" in declared else TaskName(task_match[1], task_match[2])
    else:
        dataset = _parse_dataset_string(declared.strip())
    return dataset if dataset.name and not re.search(r"\{[{%]", dataset.namespace + dataset.name) else None


def _parse_dataset_string(text: str) -> DatasetName:
    if text.startswith("//"):
        return _parse_oddrn(text)
    if text.startswith("/"):
        return canonicalize_dataset("file", text)
    uri_match = _URI.fullmatch(text)
    if not uri_match:
        return canonicalize_dataset("asset", text)
    scheme, host, path = _split_uri(text)
    path = unquote(path).strip("/")
    if scheme in TABLE_STORES:
        path = path.replace("/", ".")
    return canonicalize_dataset(f"{scheme}://{host}", path or "/")


def _parse_oddrn(oddrn: str) -> DatasetName:
    store, *parts = (part.replace("\\\\", "/") for part in oddrn[2:].split("/"))
    scheme = _SCHEME_ALIASES.get(store.lower(), store.lower()).removesuffix("_storage")
    if "cloud" in parts[:1]:
        parts = parts[2:]
    levels = dict(zip(parts[::2], parts[1::2], strict=False))
    host = levels.get("host", "")
    if scheme in _BUCKET_STORES and "buckets" in levels:
        key_parts = parts[parts.index("buckets") + 3 :]
        return canonicalize_dataset(f"{scheme}://{levels['buckets']}", "/".join(key_parts))
    if scheme in TABLE_STORES and ("tables" in levels or "views" in levels):
        return canonicalize_dataset(
            f"{scheme}://{host}", ".".join(levels[level] for level in _TABLE_LEVELS if level in levels)
        )
    if host and "topics" in levels:
        return canonicalize_dataset(f"{scheme}://{host}", levels["topics"])
    return canonicalize_dataset("oddrn", oddrn)


def _split_uri(uri: str) -> tuple[str, str, str]:
    """Returns scheme, host and path. Drops credentials and query strings, which may be secret and identify nothing."""
    uri = uri.strip().replace("\x00", "\ufffd")
    match = _URI.fullmatch(uri)
    if not match:
        scheme_name = _SCHEME_ALIASES.get(uri.lower(), uri.lower())
        return (scheme_name if scheme_name in TABLE_STORES or scheme_name in _FILE_STORES else uri), "", ""
    scheme = _SCHEME_ALIASES.get(match[1].lower(), match[1].lower())
    host = match[2] or ""
    # In Azure URIs, the part before the @ is the container.
    if scheme not in ("abfss", "wasbs"):
        host = host.rpartition("@")[2]
    return scheme, re.split(r"[?;]", host)[0].lower(), match[3].partition("?")[0].rstrip("/")


def _build_namespace_root(scheme: str, authority: str) -> str:
    if not authority or scheme == "bigquery" or (scheme, authority) == ("file", "localhost"):
        return scheme
    match = _HOST_AND_PORT.fullmatch(authority)
    assert match
    host, port = match[1], None if match[2] == "none" else match[2]
    if scheme == "snowflake":
        return "snowflake://" + _SNOWFLAKE_SUFFIX.sub("", host, count=1).replace("_", "-")
    if scheme == "redshift":
        host = re.sub(r"^([^.]+)\.[^.]+\.([^.]+)\.redshift(-serverless)?\.amazonaws\.com$", r"\1.\2", host)
    if (scheme, port) in {("clickhouse", "9000"), ("databricks", "443"), ("https", "443"), ("http", "80")}:
        port = None
    default_port = TABLE_STORES[scheme].port if scheme in TABLE_STORES else _OTHER_DEFAULT_PORTS.get(scheme)
    return f"{scheme}://{host}:{port or default_port}" if port or default_port else f"{scheme}://{host}"


def _normalize_table_name(scheme: str, name: str) -> str:
    case = TABLE_STORES[scheme].case
    parts = []
    for double_quoted, backtick_quoted, bracket_quoted, unquoted in _IDENTIFIER.findall(name):
        identifier = double_quoted or backtick_quoted or bracket_quoted or unquoted
        folded = {
            "exact": identifier,
            "upper": identifier.upper().replace(DATE_PLACEHOLDER.upper(), DATE_PLACEHOLDER),
        }.get(case, identifier.lower())
        parts.append(folded if unquoted or case == "any" or folded == identifier else f'"{identifier}"')
    return ".".join(parts)
