"""Reads DAGs, their tasks, versions and source code, and import errors from the Airflow database."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from airflow import settings
from airflow.configuration import conf
from airflow.models import errors
from airflow.models.dag import DagModel, DagTag
from airflow.models.dagcode import DagCode
from airflow.models.serialized_dag import SerializedDagModel
from airflow.utils.session import create_session
from airflow.utils.sqlalchemy import UtcDateTime

from dagwatch_airflow import operator_lineage
from dagwatch_airflow.agent.database import fetch_rows
from dagwatch_airflow.agent.file_reader import FileReader
from dagwatch_airflow.agent.pause_reader import read_pause_evidence
from dagwatch_airflow.error_handling import log
from dagwatch_airflow.facts import Fact, get_utc_now, replace_surrogates
from dagwatch_airflow.masking import mask_secrets
from dagwatch_airflow.settings import Options
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

# The summaries of no schedule and of an asset schedule differ between Airflow versions.
_SCHEDULE_ALIASES = {"None": None, "Dataset": "Asset"}
_INTERVAL_PATTERN = re.compile(r"(?:(\d+) days?, )?(\d+):(\d\d):(\d\d(?:\.\d+)?)")
_MAX_DAG_VERSIONS = 20
_DAG_VERSIONS = sa.table(
    "dag_version", sa.column("dag_id"), sa.column("version_number"), sa.column("created_at", UtcDateTime)
)


class DagReader:
    def __init__(self, options: Options) -> None:
        self.dag_ids: list[str] = []
        self._options = options
        self._file_reader = FileReader()
        self._read_at: datetime | None = None
        self._acknowledged_read_at: datetime | None = None
        self._acknowledged: dict[tuple[str, str], object] = {}
        self._unacknowledged: dict[tuple[str, str], object] = {}

    def read_changes(self) -> Iterator[Fact]:
        """Yields the facts that changed since the last `confirm_changes` call."""
        self._unacknowledged = {}
        self._read_at = get_utc_now()
        common_fields = {"observed_at": self._read_at}
        rows = [row for row in _read_dag_rows() if self._options.includes_dag(row.dag_id)]
        dags = list(_build_dag_fields(rows))
        self.dag_ids = [dag["dag_id"] for dag in dags]
        active_dags = [dag for dag in dags if dag["is_active"]]
        dag_updates = _read_last_updates(SerializedDagModel.dag_id, SerializedDagModel.last_updated)
        for dag in dags:
            dag_id = dag["dag_id"]
            if self._track_change("dag", dag_id, dag):
                yield {"type": "dag", **common_fields, **dag}
            if dag["is_active"] and dag_id in dag_updates:
                yield from self._read_changed_tasks(dag_id, dag_updates[dag_id])
        if self._track_change("dags", "", active_dag_ids := [dag["dag_id"] for dag in active_dags]):
            yield {
                "type": "listing",
                **common_fields,
                "of": "dags",
                "ids": active_dag_ids,
                "is_narrowed": self._options.is_filtered,
                "filter_key": self._options.filter_key,
            }
        for row in rows:
            version = getattr(row, "bundle_version", None)
            if version and self._track_change("bundle", row.dag_id, version):
                fields = {"dag_id": row.dag_id, "bundle_version": version, "unchanged_at": self._acknowledged_read_at}
                yield {"type": "dag_version", **common_fields, **fields}
        files = _read_import_errors()
        if self._options.source_code:
            yield from self._read_changed_files(rows, {file["fileloc"] for file in files})
        if self._track_change("import errors", "", files):
            yield {"type": "import_errors", **common_fields, "files": files}

    def confirm_changes(self) -> None:
        """Records that the server acknowledged the facts from the last `read_changes` call."""
        self._acknowledged, self._acknowledged_read_at = self._unacknowledged, self._read_at

    def _read_changed_files(self, dag_rows: list[Any], import_error_paths: set[str]) -> Iterator[Fact]:
        # Airflow 3 reports the path of an import error relative to its bundle.
        broken_filelocs = {
            row.fileloc
            for row in dag_rows
            if row.fileloc in import_error_paths or getattr(row, "relative_fileloc", None) in import_error_paths
        }
        root_by_fileloc = {
            row.fileloc: _get_import_root(row)
            for row in dag_rows
            if row.fileloc and (row.is_present or row.fileloc in broken_filelocs)
        }
        self._file_reader.scan_files(root_by_fileloc)
        code_updates = _read_last_updates(DagCode.fileloc, DagCode.last_updated)
        for fileloc in sorted(root_by_fileloc):
            # The database has only the last version that Airflow could import.
            if fileloc in broken_filelocs and self._file_reader.has_file(fileloc):
                yield from self._file_reader.read_file("code", fileloc, self._track_change)
            elif fileloc in code_updates and self._track_change("code", fileloc, code_updates[fileloc]):
                yield from self._read_stored_code(fileloc)
        yield from self._file_reader.read_modules(self._track_change)

    def _read_stored_code(self, fileloc: str) -> Iterator[Fact]:
        common_fields = {"type": "code", "observed_at": get_utc_now(), "fileloc": fileloc}
        query = sa.select(DagCode.source_code).where(DagCode.fileloc == fileloc).order_by(DagCode.last_updated.desc())
        for (text,) in fetch_rows(query.limit(1)):
            modified_at = self._file_reader.get_modification_time(fileloc, text)
            yield {**common_fields, "text": mask_secrets(text), "modified_at": modified_at}

    def _read_changed_tasks(self, dag_id: str, updated_at: object) -> list[Fact]:
        """A failed read is repeated by every sync until it succeeds, and is logged once per `updated_at`."""
        if not self._track_change("tasks", dag_id, updated_at):
            return []
        try:
            return _read_dag_structure(dag_id) + _read_dag_versions(dag_id)
        except Exception:
            del self._unacknowledged["tasks", dag_id]
            if self._track_change("tasks error", dag_id, updated_at):
                log.warning("Dagwatch could not read the tasks of dag_id=%s and will retry.", dag_id, exc_info=True)
            return []

    def _track_change(self, kind: str, name: str, value: object) -> bool:
        self._unacknowledged[kind, name] = value
        return self._acknowledged.get((kind, name)) != value


def _read_last_updates(key_column: Any, timestamp_column: Any) -> dict[str, Any]:
    return dict(map(tuple, fetch_rows(sa.select(key_column, sa.func.max(timestamp_column)).group_by(key_column))))


def _read_dag_rows() -> list[Any]:
    table = DagModel.__table__
    is_active = ~table.c.is_stale if AIRFLOW_VERSION_INFO >= (3, 0) else table.c.is_active
    statement = sa.select(table, is_active.label("is_present"))
    return fetch_rows(statement.order_by(is_active.desc(), table.c.is_paused, table.c.dag_id))


def _get_import_root(dag_row: Any) -> str:
    """Returns the directory of the DAG's bundle, or on Airflow 2 the DAGs directory."""
    relative_path = getattr(dag_row, "relative_fileloc", None)
    if relative_path and dag_row.fileloc.endswith(f"/{relative_path}"):
        return str(dag_row.fileloc[: -len(relative_path) - 1])
    return str(settings.DAGS_FOLDER)


def _build_dag_fields(rows: list[Any]) -> Iterator[Fact]:
    tags, assets = _group_by_dag(sa.select(DagTag.dag_id, DagTag.name)), _group_by_dag(_select_trigger_assets())
    pause_evidence = read_pause_evidence(rows)
    team_fields = _read_team_fields([row.dag_id for row in rows])
    for row in rows:
        yield {
            "dag_id": row.dag_id,
            **team_fields.get(row.dag_id, {}),
            **_build_schedule_fields(row),
            "tags": sorted(tags[row.dag_id]),
            "owners": sorted(filter(None, (owner.strip() for owner in (row.owners or "").split(",")))),
            "description": mask_secrets(row.description),
            "is_paused": bool(row.is_paused),
            **pause_evidence.get(row.dag_id, {}),
            "is_active": bool(row.is_present),
            "fileloc": row.fileloc,
            "next_run_at": row.next_dagrun_create_after,
            "max_active_runs": row.max_active_runs,
            "trigger_assets": sorted(assets[row.dag_id]),
        }


def _read_team_fields(dag_ids: list[str]) -> dict[str, Fact]:
    """Returns the team of each DAG's bundle, or nothing if this version of Airflow has no teams."""
    if not hasattr(DagModel, "get_dag_id_to_team_name_mapping"):
        return {}
    is_multi_team = conf.getboolean("core", "multi_team", fallback=False)
    team_names = DagModel.get_dag_id_to_team_name_mapping(dag_ids) if is_multi_team else {}
    return {dag_id: {"airflow_team": team_names.get(dag_id)} for dag_id in dag_ids}


def _group_by_dag(statement: Any) -> dict[str, set[str]]:
    values_by_dag = defaultdict(set)
    for dag_id, value in fetch_rows(statement):
        values_by_dag[dag_id].add(value)
    return values_by_dag


def _select_trigger_assets() -> Any:
    table_name = "asset" if AIRFLOW_VERSION_INFO >= (3, 0) else "dataset"
    assets = sa.table(table_name, sa.column("id"), sa.column("uri"))
    references = sa.table(f"dag_schedule_{table_name}_reference", sa.column("dag_id"), sa.column(f"{table_name}_id"))
    return sa.select(references.c.dag_id, assets.c.uri).where(references.c[f"{table_name}_id"] == assets.c.id)


def _build_schedule_fields(row: Any) -> Fact:
    summary = row.timetable_summary if AIRFLOW_VERSION_INFO >= (3, 0) else row.schedule_interval
    if not isinstance(summary, (str, timedelta, type(None))):
        summary = row.timetable_description or "Custom interval"
    if match := _INTERVAL_PATTERN.fullmatch(str(summary)):
        days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
        interval = timedelta(days, seconds, hours=hours, minutes=minutes)
        return {"schedule": f"every {summary}", "interval_s": interval.total_seconds()}
    return {"schedule": _SCHEDULE_ALIASES.get(str(summary), summary or None), "interval_s": None}


def _read_dag_structure(dag_id: str) -> list[Fact]:
    common_fields = {"observed_at": get_utc_now(), "dag_id": dag_id}
    with create_session() as session:
        if not (serialized := SerializedDagModel.get(dag_id, session=session)):
            return []
        serialized.load_op_links = False
        dag = serialized.dag
    return [
        {"type": "dag", **common_fields, "timezone": getattr(dag.timezone, "name", None) or str(dag.timezone)},
        *({"type": "task", **common_fields, **_build_task_fields(task)} for task in dag.tasks),
        {"type": "listing", **common_fields, "of": "tasks", "ids": sorted(dag.task_ids)},
    ]


def _build_task_fields(task: Any) -> Fact:
    return {
        "task_id": task.task_id,
        "operator": task.operator_name,
        "retries": max(int(task.retries or 0), 0),
        "retry_delay_s": _to_seconds(task.retry_delay),
        "pool": task.pool,
        "queue": task.queue,
        "timeout_s": _to_seconds(task.execution_timeout),
        "trigger_rule": task.trigger_rule,
        "is_mapped": hasattr(task, "partial_kwargs"),
        "group_id": getattr(task.task_group, "group_id", None),
        "downstream_task_ids": sorted(task.downstream_task_ids),
        "inlets": operator_lineage.get_dataset_names(operator_lineage.get_declared_datasets(task, "inlets")),
        "outlets": operator_lineage.get_dataset_names(operator_lineage.get_declared_datasets(task, "outlets")),
        "links": operator_lineage.get_cross_dag_dependencies(task),
    }


def _to_seconds(duration: timedelta | float | None) -> float | None:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def _read_dag_versions(dag_id: str) -> list[Fact]:
    if AIRFLOW_VERSION_INFO < (3, 0):
        return []
    query = sa.select(_DAG_VERSIONS.c.version_number, _DAG_VERSIONS.c.created_at).where(
        _DAG_VERSIONS.c.dag_id == dag_id
    )
    return [
        {
            "type": "dag_version",
            "observed_at": created_at,
            "modified_at": created_at,
            "dag_id": dag_id,
            "number": number,
        }
        for number, created_at in fetch_rows(
            query.order_by(_DAG_VERSIONS.c.version_number.desc()).limit(_MAX_DAG_VERSIONS)
        )
    ]


def _read_import_errors() -> list[Fact]:
    table = (getattr(errors, "ParseImportError", None) or errors.ImportError).__table__
    error_rows = fetch_rows(sa.select(table.c.filename, table.c.stacktrace).order_by(table.c.filename))
    return [
        {"fileloc": filename or "", "error": replace_surrogates(mask_secrets(error or ""))}
        for filename, error in error_rows
    ]
