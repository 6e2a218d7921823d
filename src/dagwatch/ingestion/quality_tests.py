"""Joins ODD's quality test runs with the definitions of their tests, whichever arrives first."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from dagwatch.db.bulk import read_by_key
from dagwatch.db.statements import upsert_rows
from dagwatch.db.tables.odd import odd_tests
from dagwatch.domain.lineage_facts import Check, QualityTest, QualityTestDefinition, QualityTestResult, QualityTestRun


def resolve_checks(
    conn: sa.Connection, source_id: int, tests: Sequence[QualityTest], runs: Sequence[QualityTestRun]
) -> list[Check]:
    """Stores `tests`, and the latest run of each test that is still undefined. Returns the checks of all other runs."""
    definitions = {test.oddrn: test.definition for test in tests}
    results = [(run.oddrn, run.result) for run in runs]
    oddrns = definitions.keys() | {run.oddrn for run in runs}
    if not oddrns:
        return []
    for row in read_by_key(conn, odd_tests, ("source_id", "oddrn"), [(source_id, oddrn) for oddrn in oddrns]):
        if row.test:
            definitions.setdefault(row.oddrn, msgspec.convert(row.test, QualityTestDefinition))
        if row.pending_run:
            results.append((row.oddrn, msgspec.convert(row.pending_run, QualityTestResult)))
    results.sort(key=lambda pair: pair[1].start_time)
    pending_runs = {oddrn: result for oddrn, result in results if oddrn not in definitions}
    rows = [
        {"source_id": source_id, "oddrn": oddrn, "test": definitions.get(oddrn), "pending_run": pending_runs.get(oddrn)}
        for oddrn in oddrns
    ]
    upsert_rows(conn, odd_tests, msgspec.to_builtins(rows))
    return [
        check
        for oddrn, result in results
        if oddrn in definitions
        for check in _build_checks(definitions[oddrn], result)
    ]


def _build_checks(definition: QualityTestDefinition, result: QualityTestResult) -> list[Check]:
    return [
        Check(
            observed_at=result.end_time or result.start_time,
            dataset=dataset,
            name=definition.name,
            column=definition.column,
            passed=result.status == "SUCCESS",
            is_blocking=definition.is_blocking,
            message=result.status_reason or None,
        )
        for dataset in definition.datasets
    ]
