"""Reads DAG definitions: settings, tasks, assets and source code."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from msgspec import UNSET

from dagwatch.connectors.airflow import pagination, translate
from dagwatch.connectors.airflow.batch import Batch
from dagwatch.connectors.airflow.client import AirflowError, Row, build_api_path
from dagwatch.connectors.airflow.cursor import DagCursor, FileCursor, compute_digest
from dagwatch.connectors.airflow.dag_list import DagList
from dagwatch.connectors.airflow.parallel import fetch_in_parallel
from dagwatch.connectors.airflow.progress import (
    DefinitionsOutdated,
    DefinitionsRead,
    FilesRead,
    SnapshotKey,
    SnapshotsRead,
)
from dagwatch.connectors.airflow.snapshots import fetch_tasks
from dagwatch.connectors.airflow.sync_context import SyncContext
from dagwatch.connectors.airflow.timezones import extract_timezone_names, infer_timezone
from dagwatch.connectors.airflow.versions import fetch_dag_versions
from dagwatch.domain.facts import Dag, DagVersion, Snapshot, SourceCode, Task

MAX_FILES_CHECKED_PER_SYNC = 10


class DefinitionReader:
    """Requests each file, and the list of all assets, at most once. Create one for each sync."""

    def __init__(self, context: SyncContext, dag_list: DagList) -> None:
        self._context = context
        self._dag_list = dag_list
        # By fileloc. None if Airflow does not have the file.
        self._file_results: dict[str, FileCursor | AirflowError | None] = {}
        self._all_assets: translate.AssetIndex | AirflowError | None = None

    def check_files(self, older_than: timedelta) -> Batch:
        """Airflow does not report edits, so each sync compares the digests of a few files that Airflow reparsed."""
        cursor, read_at_by_dag = self._context.previous_cursor, {}
        for dag_id, row in self._dag_list.rows.items():
            file_cursor = cursor.files.get(row["fileloc"])
            is_reparsed = cursor.dags.get(dag_id, DagCursor()).last_parsed_time != row["last_parsed_time"]
            if file_cursor and is_reparsed and file_cursor.read_at + older_than <= self._context.started_at:
                read_at_by_dag[dag_id] = file_cursor.read_at
        return self._read_files(sorted(read_at_by_dag, key=read_at_by_dag.__getitem__), MAX_FILES_CHECKED_PER_SYNC)

    def read_definitions(self, dag_ids: Sequence[str]) -> Batch:
        rows, batch = self._dag_list.rows, self._read_files(dag_ids)
        assets = self._load_assets(dag_ids, batch)
        snapshots: dict[SnapshotKey, Snapshot | None] = {}
        last_parsed_times, incomplete_dag_ids = {}, set()
        for dag_id, result in fetch_in_parallel(self._fetch_definition, dag_ids):
            if isinstance(result, AirflowError):
                batch.record_error(result, dag_id, misses_events=False)
                batch.progress.append(DefinitionsOutdated([dag_id]))
                continue
            last_parsed_times[dag_id] = rows[dag_id]["last_parsed_time"]
            file_result = self._file_results.get(rows[dag_id]["fileloc"])
            if result is None or _is_retryable(assets) or _is_retryable(file_result):
                incomplete_dag_ids.add(dag_id)
            if result:
                details, tasks, snapshots["tasks", dag_id], versions = result
                batch.facts += [*self._build_facts(rows[dag_id], details, tasks, assets), *versions]
        batch.progress += [DefinitionsRead(last_parsed_times, incomplete_dag_ids), SnapshotsRead(snapshots)]
        return batch

    def _fetch_definition(self, dag_id: str) -> tuple[Row, list[Task], Snapshot, list[DagVersion]] | None:
        """Returns None if the DAG was deleted since it was listed, or has not been serialized yet."""
        if not (details := self._context.airflow.get_or_none(build_api_path("dags", dag_id, "details"))):
            return None
        tasks, snapshot = fetch_tasks(self._context.airflow, dag_id)
        if not snapshot:
            return None
        read_at = self._context.previous_cursor.dags.get(dag_id, DagCursor()).definition_read_at
        return details, tasks, snapshot, fetch_dag_versions(self._context.airflow, dag_id, details, read_at)

    def _build_facts(
        self, row: Row, details: Row, tasks: Sequence[Task], assets: translate.AssetIndex | AirflowError
    ) -> list[Dag | Task]:
        dag = translate.parse_dag(row, self._context.started_at)
        dag.airflow_team = details.get("team_name", UNSET)
        facts: list[Dag | Task] = [dag, *tasks]
        if isinstance(assets, translate.AssetIndex):
            for fact in facts:
                assets.attach_assets(fact)
        file_cursor = self._file_results.get(row["fileloc"])
        if not isinstance(file_cursor, FileCursor):
            file_cursor = self._context.previous_cursor.files.get(row["fileloc"])
        timezone = infer_timezone(dag, details, file_cursor.timezones if file_cursor else ())
        # Provisional, because the time zone is inferred here and the plugin reports the actual one.
        return [*facts, Dag(observed_at=dag.observed_at, is_hint=True, dag_id=dag.dag_id, timezone=timezone)]

    def _load_assets(self, dag_ids: Sequence[str], batch: Batch) -> translate.AssetIndex | AirflowError:
        if self._all_assets:
            return self._all_assets
        airflow = self._context.airflow
        should_list_all = airflow.version < (2, 9) or len(dag_ids) > 10
        assets: translate.AssetIndex | AirflowError
        try:
            rows = pagination.list_assets(airflow, None if should_list_all else dag_ids)
            assets = translate.AssetIndex(rows, has_consuming_tasks=airflow.version >= (3, 1))
        except AirflowError as error:
            assets = error
            if error.status_code not in (403, 404):
                batch.record_error(error, misses_events=False)
        if should_list_all:
            self._all_assets = assets
        return assets

    def _read_files(self, dag_ids: Iterable[str], max_files: int | None = None) -> Batch:
        context, rows, batch = self._context, self._dag_list.rows, Batch()
        if not context.options.source_code:
            return batch
        dag_id_by_fileloc = {rows[dag_id]["fileloc"]: dag_id for dag_id in dag_ids}
        filelocs = [fileloc for fileloc in dag_id_by_fileloc if fileloc and fileloc not in self._file_results]
        file_cursors, edited_filelocs = {}, set()
        selected_rows = [rows[dag_id_by_fileloc[fileloc]] for fileloc in filelocs[:max_files]]
        for row, text in fetch_in_parallel(self._fetch_source_code, selected_rows):
            fileloc = row["fileloc"]
            if isinstance(text, AirflowError):
                if text.status_code == 403:
                    text = AirflowError(f"{text} Or disable the source_code option of this source.")
                batch.record_error(text, row["dag_id"], misses_events=False)
            if text is None or isinstance(text, AirflowError):
                self._file_results[fileloc] = text
                continue
            parsed_at = translate.parse_time(row["last_parsed_time"])
            file_cursor = FileCursor(compute_digest(text), context.started_at, extract_timezone_names(text), parsed_at)
            self._file_results[fileloc] = file_cursors[fileloc] = file_cursor
            previous_file = context.previous_cursor.files.get(fileloc)
            if not previous_file or previous_file.digest != file_cursor.digest:
                unchanged_at = previous_file.parsed_at if previous_file else None
                batch.facts.append(
                    SourceCode(observed_at=context.started_at, unchanged_at=unchanged_at, fileloc=fileloc, text=text)
                )
                edited_filelocs.add(fileloc)
        batch.progress.append(FilesRead(file_cursors))
        if edited_filelocs:
            # An unlisted DAG may be defined in any file.
            edited_dag_ids = [dag_id for dag_id, row in rows.items() if row["fileloc"] in edited_filelocs]
            batch.progress.append(DefinitionsOutdated([*edited_dag_ids, *self._dag_list.unlisted_ids]))
        return batch

    def _fetch_source_code(self, dag_row: Row) -> str | None:
        airflow = self._context.airflow
        source_key = dag_row["dag_id" if airflow.is_v3 else "file_token"]
        response = airflow.get_or_none(build_api_path("dagSources", source_key))
        return response.get("content") if response else None


def _is_retryable(result: object) -> bool:
    return isinstance(result, AirflowError) and result.is_retryable
