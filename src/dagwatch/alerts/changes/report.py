"""The "What changed" section of an incident: the changes, what is unchanged, and what cannot be known."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from dagwatch.alerts.changes.alert_changes import UNCOMPARED_KINDS, AlertChanges, load_alert_changes
from dagwatch.alerts.changes.comparison import ChangeKind, compare_dag
from dagwatch.alerts.changes.deploys import DeployLink, list_deploy_links
from dagwatch.alerts.changes.formatting import ChangeView, build_changes
from dagwatch.alerts.changes.visibility import load_visibility
from dagwatch.alerts.model import StoredAlert
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.sources import Source, find_source_by_id
from dagwatch.domain.formatting import format_count
from dagwatch.domain.versions import Span, VersionKind

# The plugin reports imports every 6 hours, and a pull reads providers every hour. An older report proves nothing.
MAX_REPORT_AGE = timedelta(hours=7)

_SUBJECTS: dict[ChangeKind, str] = {
    "dag_file": "DAG file",
    "module": "Local modules",
    "conf": "Run conf",
    "dag_version": "DAG version",
    "bundle_version": "Bundle version",
    "airflow": "Airflow version",
    "provider": "Provider versions",
}
_NO_DATA_REASONS: dict[VersionKind, str] = {
    "file": "Dagwatch has not received the file. OpenLineage and ODD send no source code.",
    "imports": "Only the Airflow plugin can read them, on a scheduler that has the DAG files.",
    "dag_version": "This source has not reported it.",
    "bundle_version": "The DAG's bundle has no versions, or this source does not report them.",
    "airflow": "This source has not reported it.",
    "providers": "They come from the Airflow plugin, or from an Airflow account that may list providers.",
}
_NO_HISTORY_REASON = "Dagwatch has no record from as early as the last good run."
_NO_RECENT_REPORT_REASON = "This source had stopped reporting it before the problem began."
_UNPARSED_FILE_REASON = (
    "Airflow's API has only the last version that could be imported. The plugin reads the file itself."
)


class Finding(BaseModel):
    kind: ChangeKind
    subject: str
    # The unchanged value, or the reason why it is unknown.
    detail: str


class ChangeReport(BaseModel):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    dag_id: str | None
    # None if the DAG has not succeeded. An import error is then compared with the state at `compared_with_at`.
    last_good_run_id: str | None = None
    compared_with_at: datetime | None = None
    changes: list[ChangeView] = []
    deploys: list[DeployLink] = []
    unchanged: list[Finding] = []
    unknown: list[Finding] = []
    # The changes from the start of the problem until its end, such as a fix.
    later_changes: list[ChangeView] = []


class CodeChange(BaseModel):
    diff: str
    last_good_run_id: str


def build_change_report(
    conn: sa.Connection, scope: AccessScope, alert: StoredAlert, now: datetime
) -> ChangeReport | None:
    """Returns None if `alert` is not about a DAG or its file. `alert` must be in `scope`."""
    changes = load_alert_changes(conn, alert)
    if not changes or not (source := find_source_by_id(conn, changes.source_id)):
        return ChangeReport(dag_id=alert.dag_id) if alert.dag_id and alert.kind not in UNCOMPARED_KINDS else None
    differences, comparison = changes.list_differences(), changes.comparison
    visibility = load_visibility(conn, scope, source.id)
    if alert.kind == "import_error" and not visibility.is_file_readable(comparison.fileloc or ""):
        # The last good run can be that of another team's DAG.
        return None
    later_comparison = compare_dag(
        conn, source.id, changes.dag_id, comparison.fileloc, changes.end, alert.cleared_at or now, with_uncertain=False
    )
    report = ChangeReport(
        dag_id=changes.dag_id,
        last_good_run_id=changes.last_good_run_id,
        compared_with_at=changes.start,
        changes=build_changes(conn, visibility, differences, changes.end),
        deploys=list_deploy_links(conn, visibility, comparison.transitions),
        later_changes=build_changes(
            conn, visibility, [item for item in later_comparison.list_differences() if item not in differences]
        ),
    )
    changed_kinds = {difference.kind for difference in differences}
    for kind, is_known, detail in _iter_findings(source, alert, changes):
        if kind not in changed_kinds:
            finding = Finding(kind=kind, subject=_SUBJECTS[kind], detail=detail)
            (report.unchanged if is_known else report.unknown).append(finding)
    return report


def load_code_change(conn: sa.Connection, scope: AccessScope, alert: StoredAlert, now: datetime) -> CodeChange | None:
    """Returns the diff of the DAG's file up to the latest occurrence or, if there is none, while `alert` is open."""
    if not (changes := load_alert_changes(conn, alert)) or not changes.last_good_run_id:
        return None
    for end in (alert.last_at, now) if alert.is_open else (alert.last_at,):
        comparison = compare_dag(conn, changes.source_id, None, changes.comparison.fileloc, changes.start, end)
        differences = [item for item in comparison.list_differences() if item.kind == "dag_file"]
        if differences:
            [change] = build_changes(conn, load_visibility(conn, scope, changes.source_id), differences)
            diff = f"--- last good run\n+++ since\n{change.diff}"
            return CodeChange(diff=diff, last_good_run_id=changes.last_good_run_id) if change.diff else None
    return None


def _iter_findings(source: Source, alert: StoredAlert, changes: AlertChanges) -> Iterator[tuple[ChangeKind, bool, str]]:
    """Yields (kind, whether it could be compared, detail). The details assume that the kind has no difference."""
    if source.options.source_code:
        is_file_known, file_detail = _find_value(changes, "file", changes.comparison.fileloc)
        has_imports, imports_detail = _find_value(changes, "imports")
        if is_file_known and alert.kind == "import_error" and not has_imports:
            yield "dag_file", False, _UNPARSED_FILE_REASON
        else:
            yield "dag_file", is_file_known, (changes.comparison.fileloc or "") if is_file_known else file_detail
        yield "module", *(_describe_modules(changes, imports_detail) if has_imports else (False, imports_detail))
    else:
        yield "dag_file", False, "The source_code option of this source is disabled."
        yield "module", False, "The source_code option of this source is disabled."
    if changes.confs:
        yield "conf", True, "Empty" if changes.confs[0] == "{}" else "The same in both runs"
    elif alert.run_id:
        yield "conf", False, "This source has not reported the conf of both runs."
    is_airflow_2 = (source.airflow_version or "").startswith("2.")
    for kind in ("dag_version", "bundle_version"):
        yield kind, *((False, "Only Airflow 3 has these.") if is_airflow_2 else _find_value(changes, kind))
    yield "airflow", *_find_value(changes, "airflow")
    has_providers, detail = _find_value(changes, "providers")
    yield "provider", has_providers, format_count(len(json.loads(detail)), "provider") if has_providers else detail


def _describe_modules(changes: AlertChanges, imports_value: str) -> tuple[bool, str]:
    imports = json.loads(imports_value)
    filelocs = imports["filelocs"]
    if not imports["is_complete"]:
        return False, "The file imports too many modules, or one that is too large or unreadable, to compare them all."
    if not all(_find_value(changes, "file", fileloc)[0] for fileloc in filelocs):
        return False, _NO_HISTORY_REASON
    return True, format_count(len(filelocs), "module") if filelocs else "The file imports none."


def _find_value(changes: AlertChanges, kind: VersionKind, name: str | None = None) -> tuple[bool, str]:
    """Returns (True, the value) if a series of `kind` covers the compared period, and otherwise (False, the reason)."""
    all_series = [
        spans
        for key, spans in changes.comparison.spans_by_key.items()
        if key.kind == kind and name in (None, key.name) and spans
    ]
    if not all_series:
        return False, _NO_DATA_REASONS[kind]
    if not (
        series := [spans for spans in all_series if (spans[0].modified_at or spans[0].first_seen_at) <= changes.start]
    ):
        return False, _NO_HISTORY_REASON
    spans = max(series, key=lambda spans: spans[-1].last_seen_at)
    if kind in ("imports", "airflow", "providers") and spans[-1].last_seen_at < changes.end - MAX_REPORT_AGE:
        return False, _NO_RECENT_REPORT_REASON
    return True, _get_last_value(spans, changes.end)


def _get_last_value(spans: Sequence[Span], time: datetime) -> str:
    return [spans[0], *(span for span in spans if span.first_seen_at <= time)][-1].value
