"""Mask the secrets in stored text, and delete the code of sources whose source_code option is disabled"""

import hashlib
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, Text
from dagwatch.db.vacuum import request_vacuum
from dagwatch.domain.dataset_names import canonicalize_dataset, canonicalize_namespace
from dagwatch.domain.masking import MASK, mask_code, mask_json, mask_name, mask_text
from dagwatch.domain.masking.sql import mask_sql
from dagwatch.domain.masking.structures import ID_FIELDS

revision = "0009"
down_revision = "0008"

_BATCH_SIZE = 100
# Every text column of these tables is masked, and the `error` column of every table.
_TEXT_TABLES = """
    alerts audit_log dags deadline_occurrences deliveries import_errors incident_events incidents lineage_edges
    notification_states odd_tests reruns runs silences stops tasks tries try_details
"""
_OTHER_TEXT_COLUMNS = {"deadlines": ["definition"], "task_queries": ["reads", "writes"]}
# Besides ids, these hold enumerations, digests and numbers. Reading them would be most of the cost.
_SKIPPED_FIELDS = (
    ID_FIELDS
    | {"field_versions", "state", "provisional_state", "superseded_state", "run_type", "kind", "status", "origin"}
    | {"role", "first_run_id", "subject", "open_key", "occurrence_digest", "dedup_keys", "match"}
)
# These fields are masked as ingestion masks them, so that stored and new values stay equal.
_NAME_FIELDS = {"tags", "owners", "trigger_assets", "inlets", "outlets", "namespace", "name", "column", "column_links"}
_MASKERS: dict[str, Callable[[Any], Any]] = {"conf": mask_json, "target": mask_json, "sql": mask_sql}
# A / in a URL's password made the release store its first part as a port, and the rest in the dataset's name.
_SPLIT_PASSWORD = re.compile(r"(\w+://[^:/@\[]+:)(?!\d+$)[^/@]*?((?::\d+)?)")

_DUPLICATE_REASON = "Another alert is for the same check, whose name differed only in a secret."

_Row = sa.Row[*tuple[Any, ...]]
_mask_short_text = lru_cache(maxsize=100_000)(mask_text)


def upgrade() -> None:
    conn = op.get_bind()
    if conn.scalar(sa.text("SELECT 1 FROM sources UNION ALL SELECT 1 FROM audit_log LIMIT 1")) is None:
        return
    tables = _reflect_tables(conn)
    _mask_code(conn, tables)
    _mask_lineage(conn, tables)
    _mask_queries(conn, tables)
    subjects = _mask_checks(conn, tables)
    for name, table in tables.items():
        for column in table.c:
            is_listed = column.name == "error" or column.name in _OTHER_TEXT_COLUMNS.get(name, ())
            is_text = isinstance(column.type, Text | sa.JSON) and not column.primary_key
            if is_text and column.name not in _SKIPPED_FIELDS and (is_listed or name in _TEXT_TABLES.split()):
                _mask_column(conn, column, subjects)
    for name, column_name in (("unmatched_tags", "tag"), ("odd_tests", "oddrn")):
        for row in conn.execute(sa.select(*tables[name].primary_key)).all():
            _update_row(conn, tables[name], row, {column_name: mask_name(getattr(row, column_name))})
    request_vacuum(conn)


def _reflect_tables(conn: sa.Connection) -> dict[str, sa.Table]:
    metadata = sa.MetaData()

    @sa.event.listens_for(metadata, "column_reflect")
    def use_schema_types(inspector: object, table: object, column: dict[str, Any]) -> None:
        if isinstance(column["type"], sa.JSON | sa.Text):
            column["type"] = Json if isinstance(column["type"], sa.JSON) else Text()

    metadata.reflect(conn)
    return dict(metadata.tables)


def _iter_rows(conn: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> Iterator[_Row]:
    # A stored log can have several megabytes, so few rows are buffered.
    with conn.execute(query.execution_options(yield_per=_BATCH_SIZE)) as rows:
        yield from rows


def _update_row(conn: sa.Connection, table: sa.Table, row: _Row, values: dict[str, Any]) -> None:
    """Applies the changes in `values`. If the new primary key exists, the row has become a duplicate and is deleted."""
    if all(getattr(row, name, None) == value for name, value in values.items()):
        return
    key = {column.name: getattr(row, column.name) for column in table.primary_key}
    new_key = {name: values.get(name, value) for name, value in key.items()}
    if new_key != key and conn.execute(sa.select(*table.primary_key).filter_by(**new_key)).first():
        conn.execute(table.delete().filter_by(**key))
    else:
        conn.execute(table.update().filter_by(**key).values(values))


def _mask_field(name: str, value: Any, subjects: dict[str, str]) -> Any:
    if name in ID_FIELDS or value is None:
        return value
    if name in _MASKERS and (name != "sql" or isinstance(value, str)):
        return _MASKERS[name](value)
    if isinstance(value, list):
        return [_mask_field(name, item, subjects) for item in value]
    if isinstance(value, dict):
        return {
            _mask_field("", key, subjects): _mask_field(name if name == "column_links" else key, item, subjects)
            for key, item in value.items()
        }
    if not isinstance(value, str):
        return value
    for subject, masked_subject in subjects.items():
        value = value.replace(subject, masked_subject)
    if name in _NAME_FIELDS:
        return mask_name(value)
    return _mask_short_text(value) if len(value) <= 500 else mask_text(value)


def _mask_column(conn: sa.Connection, column: sa.Column[Any], subjects: dict[str, str]) -> None:
    table, length = column.table, sa.func.length(sa.cast(column, sa.Text))
    query = sa.select(*table.primary_key, column).where(length > 4)
    if column.name == "pool":
        # Every try has one of a few pools, so the database selects the rows.
        pools = conn.scalars(sa.select(column).distinct().where(length > 4))
        query = query.where(column.in_([pool for pool in pools if mask_text(pool) != pool]))
    for row in _iter_rows(conn, query):
        if (masked_value := _mask_field(column.name, row[-1], subjects)) != row[-1]:
            _update_row(conn, table, row, {column.name: masked_value})


def _mask_code(conn: sa.Connection, tables: dict[str, sa.Table]) -> None:
    code, sources = tables["code"], tables["sources"]
    for source in conn.execute(sa.select(sources.c.id, sources.c.options)).all():
        if not source.options.get("source_code", True):
            conn.execute(code.delete().filter_by(source_id=source.id))
    for key in conn.execute(sa.select(*code.primary_key)).all():
        row = conn.execute(sa.select(code).filter_by(**key._asdict())).one()
        if (text := mask_code(row.text)) == row.text:
            continue
        values = {"text": text, "digest": hashlib.sha256(text.encode()).hexdigest()[:32]}
        # Versions that differed only in a secret become one version.
        duplicate_key = key._asdict() | {"digest": values["digest"]}
        if duplicate := conn.execute(sa.select(code).filter_by(**duplicate_key)).first():
            first_seen_at, last_seen_at = (
                min(row.first_seen_at, duplicate.first_seen_at),
                max(row.last_seen_at, duplicate.last_seen_at),
            )
            _update_row(conn, code, duplicate, {"first_seen_at": first_seen_at, "last_seen_at": last_seen_at})
        _update_row(conn, code, row, values)


def _compute_hash_id(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(msgspec.json.encode(parts), digest_size=8).digest()) >> 1


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]


def _mask_dataset(namespace: str, name: str) -> dict[str, str]:
    masked_names = mask_name(namespace), mask_name(name)
    if (split := _SPLIT_PASSWORD.fullmatch(namespace)) and ("@" in name or split[2]):
        masked_names = f"{split[1]}{MASK}{split[2]}", re.sub(r".*@", f"{MASK}@", masked_names[1])
    if masked_names == (namespace, name):
        return {"namespace": namespace, "name": name}
    return msgspec.structs.asdict(canonicalize_dataset(*masked_names))


def _mask_lineage(conn: sa.Connection, tables: dict[str, sa.Table]) -> None:
    """The ids of nodes are hashes of their names, and the ids of edges are hashes of the ids of their nodes."""
    nodes, edges, details = tables["lineage_nodes"], tables["lineage_edges"], tables["lineage_details"]
    new_ids = _mask_nodes(conn, nodes)
    for row in conn.execute(sa.select(nodes.c.id, nodes.c.canonical_id).where(nodes.c.canonical_id.is_not(None))).all():
        canonical_id = new_ids.get(row.canonical_id, row.canonical_id)
        _update_row(conn, nodes, row, {"canonical_id": None if canonical_id == row.id else canonical_id})
    new_ids |= _move_edges(conn, edges, new_ids) | _mask_alias_rules(conn, tables["lineage_aliases"])
    for row in conn.execute(sa.select(tables["lineage_alias_pairs"])).all():
        values = {name: new_ids.get(value, value) for name, value in row._asdict().items()}
        _update_row(conn, tables["lineage_alias_pairs"], row, values)
    moved_rows = []
    for row in _iter_rows(conn, sa.select(*details.primary_key, details.c.value)):
        value = _mask_field(row.name, row.value, {})
        if row.name == "column_links":
            value = {str(new_ids.get(int(node_id), node_id)): links for node_id, links in value.items()}
        _update_row(conn, details, row, {"value": value})
        moved_rows += [row] if row.subject_id in new_ids else []
    for row in moved_rows:
        _update_row(conn, details, row, {"subject_id": new_ids[row.subject_id]})


def _mask_nodes(conn: sa.Connection, nodes: sa.Table) -> dict[int, int]:
    """Returns the new id of each node whose name changed."""
    new_ids = {}
    query = sa.select(*nodes.c["id", "kind", "source_id", "namespace", "name"]).where(nodes.c.namespace.is_not(None))
    for row in conn.execute(query).all():
        is_dataset = row.kind == "dataset"
        job_names = {} if is_dataset else {"namespace": mask_name(row.namespace), "name": mask_name(row.name)}
        namespace, name = (job_names or _mask_dataset(row.namespace, row.name)).values()
        if (namespace, name) != (row.namespace, row.name):
            prefix = ("DatasetName",) if is_dataset else ("JobPlace", row.source_id)
            new_ids[row.id] = _compute_hash_id(*prefix, namespace, name)
            values = {"id": new_ids[row.id], "namespace": namespace, "name": name}
            values["search_text"] = f"{namespace}/{name}".casefold()
            _update_row(conn, nodes, row, values | {"name_hash": None if is_dataset else _compute_hash_id(name)})
    return new_ids


def _move_edges(conn: sa.Connection, edges: sa.Table, new_node_ids: dict[int, int]) -> dict[int, int]:
    """Returns the new id of each edge that touches a renamed node. Of edges that become equal, the latest is kept."""
    key_names = ("owner_id", "origin", "role", "from_id", "to_id", "kind")
    query = sa.select(edges.c.id, edges.c.last_seen_at, *edges.c[key_names])
    rows = (
        [row for row in _iter_rows(conn, query) if not new_node_ids.keys().isdisjoint(row[2:])] if new_node_ids else []
    )
    new_ids = {}
    for row in sorted(rows, key=lambda row: row.last_seen_at, reverse=True):
        key = [new_node_ids.get(value, value) for value in row[2:]]
        # The row of an earlier period of an edge has another id, which nothing computes again.
        new_ids[row.id] = _compute_hash_id(*key) if row.id == _compute_hash_id(*row[2:]) else row.id
        _update_row(conn, edges, row, dict(zip(key_names, key, strict=True)) | {"id": new_ids[row.id]})
    return new_ids


def _mask_alias_rules(conn: sa.Connection, aliases: sa.Table) -> dict[int, int]:
    new_ids = {}
    for row in conn.execute(sa.select(aliases)).all():
        values: dict[str, Any] = {}
        for prefix, (namespace, name) in {
            "": (row.namespace, row.name),
            "to_": (row.to_namespace, row.to_name),
        }.items():
            names = (
                _mask_dataset(namespace, name) if name else {"namespace": canonicalize_namespace(mask_name(namespace))}
            )
            values |= {prefix + field: value for field, value in names.items()}
        new_ids[row.id] = _compute_hash_id(values["namespace"], values.get("name"))
        _update_row(conn, aliases, row, values | {"id": new_ids[row.id]})
    return new_ids


def _mask_queries(conn: sa.Connection, tables: dict[str, sa.Table]) -> None:
    queries, pending_queries = tables["task_queries"], tables["pending_queries"]
    rows = _iter_rows(conn, sa.select(*queries.primary_key, queries.c.sql))
    for row, sql in [(row, sql) for row in rows if (sql := mask_sql(row.sql)) != row.sql]:
        text = "".join(re.sub(r"-?'?\?'?(?:::\w+)?|\$\d+", "?", sql).split())
        _update_row(
            conn, queries, row, {"sql": sql, "digest": hashlib.blake2b(text.encode(), digest_size=12).hexdigest()}
        )
    for row in _iter_rows(conn, sa.select(pending_queries)):
        fact = _mask_field("", msgspec.msgpack.decode(row.activity), {})
        _update_row(conn, pending_queries, row, {"activity": msgspec.msgpack.encode(fact)})


def _mask_checks(conn: sa.Connection, tables: dict[str, sa.Table]) -> dict[str, str]:
    """Renames failing checks, so that their next result still finds their alert. Returns the changed subjects."""
    alerts, checks = tables["alerts"], tables["checks"]
    subjects, digests = {}, {}
    for alert in conn.execute(sa.select(alerts).where(alerts.c.kind.in_(["check_failed", "check_warning"]))).all():
        dataset = _mask_dataset(**alert.dataset)
        label = alert.subject.removesuffix(" on {name} in {namespace}".format_map(alert.dataset))
        # The label is either "name" or "name (column)".
        name, separator, column = label.removesuffix(")").rpartition(" (")
        readings: list[tuple[str, str | None]] = [
            (label, None),
            *([(name, column)] if separator and label.endswith(")") else []),
        ]
        label = f"{mask_name(name)} ({mask_name(column)})" if len(readings) == 2 else mask_name(label)
        subject = f"{label} on {dataset['name']} in {dataset['namespace']}"
        if subject == alert.subject:
            continue
        subjects[alert.subject] = subject
        for name, optional_column in readings:
            new_digest = _compute_digest(dataset, mask_name(name), optional_column and mask_name(optional_column))
            digests[_compute_digest(alert.dataset, name, optional_column)] = new_digest
        values: dict[str, Any] = {"subject": subject, "dataset": dataset}
        if alert.open_key:
            values["open_key"] = _compute_digest(alert.source_id, alert.kind, alert.dag_id, alert.task_id, subject)
            if conn.scalar(sa.select(alerts.c.id).filter_by(open_key=values["open_key"])):
                values |= {"open_key": None, "cleared_at": alert.last_at, "clear_reason": _DUPLICATE_REASON}
        _update_row(conn, alerts, alert, values)
    for row in conn.execute(sa.select(checks)).all() if subjects else ():
        prefix, separator, digest = row.key.rpartition(":")
        alert_key = row.alert_key and [*row.alert_key[:-1], subjects.get(row.alert_key[-1], row.alert_key[-1])]
        _update_row(
            conn, checks, row, {"key": prefix + separator + digests.get(digest, digest), "alert_key": alert_key}
        )
    return subjects
