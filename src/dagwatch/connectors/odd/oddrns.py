"""Builds ODDRNs in the format of ODD's collectors, so that published edges refer to the collectors' entities."""

import re

from dagwatch.domain.facts import DatasetName

_DATABASE_LEVELS = ("databases", "schemas", "tables")
_CATALOG_LEVELS = ("catalogs", "schemas", "tables")
# Dataset URI scheme -> (ODD's name for the data store, ODD's name for each part of a qualified table name).
_TABLE_FORMATS = {
    "postgres": ("postgresql", _DATABASE_LEVELS),
    **{store: (store, _DATABASE_LEVELS) for store in ("mssql", "redshift", "snowflake", "vertica")},
    **{store: (store, ("databases", "tables")) for store in ("clickhouse", "hive", "mysql")},
    **{store: (store, _CATALOG_LEVELS) for store in ("presto", "trino")},
    "cassandra": ("cassandra", ("keyspaces", "tables")),
    "databricks": ("databricks_unity_catalog", _CATALOG_LEVELS),
    "bigquery": ("bigquery_storage", ("project", "datasets", "tables")),
}


def format_oddrn(root: str, **levels: str | None) -> str:
    escaped = {level: value.replace("/", "\\\\") for level, value in levels.items() if value is not None}
    return root + "".join(f"/{level}/{value}" for level, value in escaped.items())


def format_dataset_oddrn(dataset: DatasetName) -> str:
    scheme, _, authority = dataset.namespace.partition("://")
    parts = [quoted or unquoted for quoted, unquoted in re.findall(r'"([^"]+)"|([^.]+)', dataset.name)]
    store, levels = _TABLE_FORMATS.get(scheme, ("", ()))
    if store and len(parts) == len(levels) and (authority or scheme == "bigquery"):
        host = f"{authority}.snowflakecomputing.com" if scheme == "snowflake" else re.sub(r":\d+$", "", authority)
        root = f"//{store}/cloud/gcp" if scheme == "bigquery" else format_oddrn(f"//{store}", host=host)
        return format_oddrn(root, **dict(zip(levels, parts, strict=True)))
    if scheme == "s3":
        return format_oddrn("//s3/cloud/aws", buckets=authority, keys=dataset.name)
    if scheme == "kafka":
        return format_oddrn("//kafka", host=authority, topics=dataset.name)
    if scheme == "oddrn":
        return dataset.name
    return format_oddrn("//dagwatch", namespaces=dataset.namespace, datasets=dataset.name)
