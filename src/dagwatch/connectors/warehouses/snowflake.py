"""Reads Snowflake's query history, with its access history where the edition has one."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from cryptography.hazmat.primitives import serialization

from dagwatch.domain.errors import DagwatchError, UpstreamError
from dagwatch.domain.warehouses import HistoryRow, QueryHistory, WarehouseSettings

# QUERY_HISTORY lags by up to 45 minutes, and ACCESS_HISTORY by up to 3 hours.
OVERLAP = timedelta(hours=4)
MAX_TEXT_CHARS = 100_000

QUERY_TEMPLATE = """
SELECT q.query_id, q.start_time, q.query_text, q.query_tag, q.database_name, q.schema_name, q.session_id, {objects}
FROM snowflake.account_usage.query_history AS q {join}
WHERE q.end_time >= TO_TIMESTAMP_LTZ(%(since)s) AND q.start_time >= TO_TIMESTAMP_LTZ(%(earliest)s)
  AND UPPER(q.execution_status) = 'SUCCESS'
ORDER BY q.start_time
"""
QUERY_WITH_ACCESS_HISTORY = QUERY_TEMPLATE.format(
    objects="a.direct_objects_accessed, a.objects_modified",
    join="LEFT JOIN snowflake.account_usage.access_history AS a"
    " ON a.query_id = q.query_id AND a.query_start_time >= TO_TIMESTAMP_LTZ(%(earliest)s)",
)
QUERY_WITHOUT_ACCESS_HISTORY = QUERY_TEMPLATE.format(objects="NULL, NULL", join="")


@contextmanager
def open_history(
    settings: WarehouseSettings, secret: str | None, since: datetime, now: datetime
) -> Iterator[QueryHistory]:
    try:
        connector = importlib.import_module("snowflake.connector")
    except ImportError:
        raise DagwatchError("Snowflake's client is not installed. Install dagwatch[snowflake].") from None
    # A query may run for two days by default. The bound on its start lets Snowflake skip older partitions.
    window = {"since": int((since - OVERLAP).timestamp()), "earliest": int((since - timedelta(days=3)).timestamp())}
    try:
        with connector.connect(
            account=settings.account,
            user=settings.username,
            role=settings.role,
            warehouse=settings.compute,
            login_timeout=30,
            session_parameters={
                "QUERY_TAG": "dagwatch",
                "STATEMENT_TIMEOUT_IN_SECONDS": 900,
                "CLIENT_TELEMETRY_ENABLED": False,
            },
            **_build_credentials(secret),
        ) as conn:
            cursor = conn.cursor()
            try:
                cursor.execute(QUERY_WITH_ACCESS_HISTORY, window)
                summary = "Connected. QUERY_HISTORY and ACCESS_HISTORY are readable."
            except connector.errors.ProgrammingError:
                cursor.execute(QUERY_WITHOUT_ACCESS_HISTORY, window)
                summary = "Connected. ACCESS_HISTORY is not readable, so lineage is parsed from the SQL text only."
            yield QueryHistory(map(_build_history_row, cursor), now, summary)
    except connector.errors.Error as error:
        raise UpstreamError(f"Snowflake: {error}") from None


def _build_credentials(secret: str | None) -> dict[str, Any]:
    if not secret:
        raise DagwatchError("Snowflake needs a private key, an access token or a password.", field="secret")
    if "-----BEGIN" not in secret:
        return {"password": secret}
    try:
        key = serialization.load_pem_private_key(secret.encode(), password=None)
    except ValueError, TypeError:
        raise DagwatchError("The private key must be PEM text without a passphrase.", field="secret") from None
    der = key.private_bytes(serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {"private_key": der}


def _build_history_row(row: tuple[Any, ...]) -> HistoryRow:
    query_id, started_at, sql, tag, database, schema, session, accessed, modified = row
    # Truncated text can still parse, with tables missing. An unclosed quote makes it count as unparsed.
    sql = f"{sql} '" if len(sql or "") >= MAX_TEXT_CHARS else sql or ""
    database, schema = (name and f'"{name}"' for name in (database, schema))
    reads, writes = _parse_table_names(accessed), _parse_table_names(modified)
    return HistoryRow(query_id, started_at.astimezone(UTC), sql, tag, database, schema, str(session), reads, writes)


def _parse_table_names(objects_json: str | None) -> tuple[tuple[str, ...], ...]:
    """The list also contains functions, stages and locations, and "TRUNCATED" if it exceeded the size limit."""
    return tuple(
        tuple(quoted or unquoted for quoted, unquoted in re.findall(r'"([^"]+)"|([^.]+)', item["objectName"]))
        for item in msgspec.json.decode(objects_json or "[]") or ()
        if isinstance(item, dict) and re.search("table|view", item.get("objectDomain", ""), re.I)
        if "." in item.get("objectName", "")
    )
