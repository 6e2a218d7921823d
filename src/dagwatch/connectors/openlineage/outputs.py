"""Decides which outputs of an event received data. Producers also list the tables that they drop, alter or truncate."""

import re

from msgspec import Struct

from dagwatch.connectors.openlineage import events
from dagwatch.connectors.openlineage.facet_decoding import FacetReader
from dagwatch.domain.facts import DatasetName
lazy from dagwatch.domain.sql.session_analysis import analyze_sql

_MAY_ADD_NO_DATA = re.compile(r"\s*(?:ALTER|CREATE(?!.*\bSELECT\b)|DELETE|DROP|TRUNCATE)\b", re.I | re.S)


class _Lifecycle(Struct, rename="camel", gc=False):
    lifecycle_state_change: str


def classify_outputs(
    reader: FacetReader, outputs: list[events.Dataset], sql: str | None
) -> tuple[list[DatasetName], list[DatasetName]]:
    """Returns the `writes` and `modifies` of ObservedLineage. A dataset that was dropped or altered is in neither."""
    writes, modifies, sql_change = [], [], _infer_state_change(sql) if outputs and sql else None
    for output in outputs:
        lifecycle = reader.read_facet(output.facets, "lifecycleStateChange", _Lifecycle)
        change = lifecycle.lifecycle_state_change.upper() if lifecycle else sql_change
        if change not in ("ALTER", "DROP", "TRUNCATE") or (
            change == "TRUNCATE" and lifecycle and _has_rows(reader, output)
        ):
            writes.append(DatasetName(output.namespace, output.name))
        elif change == "TRUNCATE":
            modifies.append(DatasetName(output.namespace, output.name))
    return writes, modifies


def _has_rows(reader: FacetReader, output: events.Dataset) -> bool:
    statistics = reader.read_facet(output.output_facets, "outputStatistics", events.Statistics)
    return bool(statistics and statistics.row_count)


def _infer_state_change(sql: str) -> str | None:
    """Airflow's SQL operators send no lifecycle facet. Returns None unless `sql` is known to add no data."""
    if not _MAY_ADD_NO_DATA.match(sql):
        return None
    lineage = analyze_sql(sql, None)
    if lineage.errors or lineage.writes.keys() - lineage.writes_without_data:
        return None
    return "TRUNCATE" if lineage.writes else "ALTER"
