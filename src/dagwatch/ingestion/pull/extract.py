"""Extracts an Airflow into a bundle, and uploads a bundle to a server. Neither needs a database."""

from collections.abc import Callable, Hashable, Iterator
from hashlib import sha256
from operator import attrgetter
from pathlib import Path
from typing import IO

from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.connectors.airflow.cursor import Cursor, parse_cursor
from dagwatch.connectors.airflow.sync import AirflowSync
from dagwatch.connectors.bundle import BundleWriter, iter_fact_lines, validate_bundle
from dagwatch.connectors.dagwatch_client import DagwatchClient
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.facts import AirflowFact, Dag, Heartbeat, Run, Snapshot, SourceCode, Task, Try, TryDetail
from dagwatch.domain.masking import mask_text
from dagwatch.domain.sources import SourceOptions

_get_try_key = attrgetter("dag_id", "run_id", "task_id", "map_index", "try_number")
# A sync may report an object several times, so objects are counted by key.
_COUNTED_TYPES: dict[type, tuple[str, Callable[[AirflowFact], Hashable]]] = {
    Task: ("tasks", attrgetter("dag_id", "task_id")),
    Run: ("runs", attrgetter("dag_id", "run_id")),
    Try: ("tries", _get_try_key),
    TryDetail: ("logs", _get_try_key),
    SourceCode: ("files", attrgetter("fileloc")),
}


def fetch_sync_state(client: DagwatchClient) -> tuple[Cursor, list[str]]:
    """Returns the cursor that earlier uploads left on the server, and the source's active DAG ids."""
    sync_state = client.request("GET", "/holdings")
    return parse_cursor(sync_state.get("cursor")), sync_state.get("dag_ids", [])


def extract_bundle(
    airflow: AirflowClient,
    options: SourceOptions,
    sync_state: tuple[Cursor, list[str]] | None,
    file: IO[bytes],
    on_progress: Callable[[int, int], None],
) -> tuple[dict[str, int], str | None]:
    """Writes a bundle to `file`. Returns the number of objects of each type, and an error message if it is partial."""
    cursor, stored_dag_ids = sync_state or (Cursor(), [])
    sync, writer = AirflowSync(airflow, options, cursor), BundleWriter(file)
    key_hashes: dict[str, set[int]] = {name: set() for name, _ in _COUNTED_TYPES.values()}

    def write_facts(facts: list[AirflowFact]) -> None:
        writer.write_facts(
            _mark_filtered(facts, options, stored_dag_ids) if options.include or options.exclude else facts
        )
        for fact in facts:
            if isinstance(fact, TryDetail) and not fact.log:
                continue
            # Try 0 is the placeholder of a try that has not started. In Airflow 2.5, an empty task succeeds as try 0.
            is_placeholder = isinstance(fact, Try) and not fact.try_number and fact.state != "success"
            if type(fact) in _COUNTED_TYPES and not is_placeholder:
                name, get_key = _COUNTED_TYPES[type(fact)]
                key_hashes[name].add(hash(get_key(fact)))
        on_progress(sync.completed_dag_count, sync.total_dag_count)

    try:
        sync.read_facts(write_facts)
        error_message = sync.error_summary
    except DagwatchError as error:
        if not writer.fact_count:
            raise
        error_message = str(error)
    finally:
        writer.write_footer(sync.cursor)
    counts_by_name = {name: len(hashes) for name, hashes in key_hashes.items()}
    return {"dags": len(sync.cursor.dags)} | counts_by_name, error_message and mask_text(error_message)


def _mark_filtered(
    facts: list[AirflowFact], options: SourceOptions, stored_dag_ids: list[str]
) -> Iterator[AirflowFact]:
    """Limits the DAG snapshot and the heartbeat to the DAGs that the globs include."""
    for fact in facts:
        if isinstance(fact, Heartbeat) or (isinstance(fact, Snapshot) and fact.of == "dags"):
            fact.is_narrowed = True
            fact.filter_key = sha256(repr((sorted(options.include), sorted(options.exclude))).encode()).hexdigest()
            if isinstance(fact, Snapshot):
                # The server does not know the globs, so it deactivates only what the same globs listed before.
                for dag_id in filter(options.includes_dag, sorted(set(stored_dag_ids).difference(fact.ids))):
                    yield Dag(observed_at=fact.observed_at, dag_id=dag_id, is_active=False)
        yield fact


def upload_bundle(path: Path, client: DagwatchClient) -> int:
    """Returns the number of facts sent."""
    footer = validate_bundle(path)
    if rejections := client.send_facts(iter_fact_lines(path), footer.get_airflow_clock_offset()):
        raise DagwatchError(
            f"The server rejected {len(rejections)} of {footer.facts} facts and stored the rest. "
            f"First error: {rejections[0]}."
        )
    client.request("PUT", "/cursor", json={"cursor": footer.cursor or {}})
    return footer.facts
