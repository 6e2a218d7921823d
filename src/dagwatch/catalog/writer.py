"""Merges a batch of facts into the catalog."""

from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from dagwatch.catalog import active_dags, pauses, reconciliation, source_state, teams, try_merging, versions
from dagwatch.catalog.run_order import compute_sort_time
from dagwatch.catalog.source_code import is_code_enabled, store_code
from dagwatch.db.tables.catalog import dags, runs, tasks
from dagwatch.db.unit_of_work import UnitOfWork
from dagwatch.domain import facts as f
from dagwatch.domain.lineage_facts import FactIndex
from dagwatch.domain.merging import Row, VersionedFields, get_observed_at, make_version
from dagwatch.domain.states import ENDED_RUN_STATES

type _DagFact = f.Dag | f.Task | f.Run | f.TryFact | f.Snapshot

DAG_FIELDS = VersionedFields(
    {
        "schedule": 0,
        "interval_s": 1,
        "timezone": 2,
        "tags": 3,
        "owners": 4,
        "description": 5,
        "is_paused": 6,
        "fileloc": 7,
        "next_run_at": 8,
        "max_active_runs": 9,
        "trigger_assets": 10,
        "airflow_team": 11,
    },
    compact_count=11,
)
TASK_FIELDS = VersionedFields(
    {
        "operator": 0,
        "retries": 1,
        "retry_delay_s": 2,
        "pool": 3,
        "queue": 4,
        "timeout_s": 5,
        "trigger_rule": 6,
        "is_mapped": 7,
        "group_id": 8,
        "downstream_task_ids": 9,
        "inlets": 10,
        "outlets": 11,
        "links": 12,
    },
    compact_count=13,
)
RUN_FIELDS = VersionedFields(
    {
        "state": 0,
        "run_type": 1,
        "logical_date": 2,
        "run_after": 3,
        "queued_at": 4,
        "started_at": 5,
        "ended_at": 6,
        "conf": 7,
        "is_complete": 8,
    },
    compact_count=9,
)


@dataclass
class Changes:
    """The row ids of the DAGs and runs that a batch refers to, and which rows the batch changed."""

    dag_pks: dict[str, int] = field(default_factory=dict)
    run_pks: dict[tuple[str, str], int] = field(default_factory=dict)
    dags: set[int] = field(default_factory=set)
    dags_with_changed_tasks: set[int] = field(default_factory=set)
    dags_with_changed_runs: set[int] = field(default_factory=set)
    # Runs that changed, or whose tries did.
    runs: set[int] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    has_source_facts: bool = False
    # Whether a file, a DAG, a bundle or a package has a new version.
    has_new_versions: bool = False

    def add_changes(self, other: Changes) -> None:
        self.dag_pks |= other.dag_pks
        self.run_pks |= other.run_pks
        self.dags |= other.dags
        self.dags_with_changed_tasks |= other.dags_with_changed_tasks
        self.dags_with_changed_runs |= other.dags_with_changed_runs
        self.runs |= other.runs
        self.files |= other.files
        self.has_source_facts |= other.has_source_facts
        self.has_new_versions |= other.has_new_versions


def store_dag_facts(conn: Connection, source_id: int, method: f.IngestionMethod | None, facts: FactIndex) -> Changes:
    """Merges the facts about DAGs and their tasks, runs and tries. The caller must hold the source's lock."""
    run_facts: list[f.Run | f.TryFact] = [*facts[f.Run], *facts[f.Try], *facts[f.TryDetail], *facts[f.TaskLineage]]
    dag_facts: list[_DagFact] = [*facts[f.Dag], *facts[f.Task], *run_facts]
    dag_facts += [snapshot for snapshot in facts[f.Snapshot] if snapshot.dag_id]
    changes = Changes()
    has_toggled_dag = _store_dags(conn, source_id, dag_facts, changes)
    teams.assign_dags(conn, changes.dags)
    changes.dags |= pauses.record_observations(conn, source_id, facts[f.Dag], changes.dag_pks)
    _store_tasks(conn, facts[f.Task], changes)
    _store_runs(conn, source_id, run_facts, changes)
    changes.runs |= try_merging.store_tries(conn, facts[f.Try], changes.run_pks)
    changes.runs |= try_merging.store_try_details(conn, facts[f.TryDetail], changes.run_pks)
    reconciliation.store_snapshots(conn, source_id, method, facts[f.Snapshot])
    if has_toggled_dag or any(snapshot.of == "dags" for snapshot in facts[f.Snapshot]):
        changes.dags |= active_dags.apply_snapshots(conn, source_id)
    min_observed_at = min((fact.observed_at for fact in dag_facts), default=None)
    toggled = reconciliation.apply_snapshots(conn, source_id, changes.dag_pks, min_observed_at)
    changes.dags_with_changed_tasks.update(toggled["tasks"].values())
    changes.dags_with_changed_runs.update(toggled["runs"].values())
    changes.runs |= toggled["runs"].keys()
    return changes


def store_source_facts(
    conn: Connection, source_id: int, method: f.IngestionMethod, facts: FactIndex, now: datetime
) -> Changes:
    """Merges the facts about the source as a whole, and records the receipt. The caller must hold the source's lock."""
    changes = Changes(has_source_facts=bool(facts[f.Heartbeat] or facts[f.ImportErrors]))
    has_code = bool(facts[f.SourceCode]) or bool(facts[f.ModuleCode]) or bool(facts[f.LocalImports])
    if has_code and is_code_enabled(conn, source_id):
        changes.files = store_code(conn, source_id, facts[f.SourceCode])
        changes.has_new_versions = versions.store_file_versions(conn, source_id, facts)
    changes.has_new_versions |= versions.store_versions(conn, source_id, method, facts)
    source_state.store_heartbeats(conn, source_id, method, facts[f.Heartbeat], now)
    source_state.store_backlogs(conn, source_id, facts[f.SpoolBacklog])
    source_state.store_import_errors(conn, source_id, facts[f.ImportErrors])
    return changes


def _merge_fields(row: Row, fields: VersionedFields, fact: f.Fact, *, has_ended: bool = False) -> None:
    reported_values = msgspec.to_builtins(fact, builtin_types=(datetime,))
    fields.merge_values(
        row, reported_values, make_version(fact.observed_at, rank=not fact.is_hint, has_ended=has_ended)
    )


def _mark_active(row: Row, observed_at: datetime) -> None:
    if row["active_at"] is None or observed_at > row["active_at"]:
        row["active_at"], row["is_active"] = observed_at, True


def _store_dags(conn: Connection, source_id: int, facts: list[_DagFact], changes: Changes) -> bool:
    """Returns True if a DAG was added, deactivated or reactivated, which a stored snapshot may override."""
    rows = UnitOfWork(conn, dags, ("source_id", "dag_id"), {(source_id, fact.dag_id) for fact in facts})
    stored_states = {row["dag_id"]: row["is_active"] for row in rows}
    for fact in facts:
        row = rows[source_id, fact.dag_id]
        row["first_seen_at"] = min(fact.observed_at, row["first_seen_at"] or fact.observed_at)
        active_dags.merge_fact(row, fact)
        if isinstance(fact, f.Dag):
            _merge_fields(row, DAG_FIELDS, fact)
    changes.dags = {row["id"] for row in rows.save_changes()}
    changes.dag_pks = {row["dag_id"]: row["id"] for row in rows}
    return any(row["is_active"] != stored_states.get(row["dag_id"]) for row in rows)


def _store_tasks(conn: Connection, facts: list[f.Task], changes: Changes) -> None:
    keys = [(changes.dag_pks[fact.dag_id], fact.task_id) for fact in facts]
    rows = UnitOfWork(conn, tasks, ("dag_pk", "task_id"), set(keys))
    for key, fact in zip(keys, facts, strict=True):
        _merge_fields(rows[key], TASK_FIELDS, fact)
        _mark_active(rows[key], fact.observed_at)
    changes.dags_with_changed_tasks = {row["dag_pk"] for row in rows.save_changes()}


def _store_runs(conn: Connection, source_id: int, facts: list[f.Run | f.TryFact], changes: Changes) -> None:
    keys = [(changes.dag_pks[fact.dag_id], fact.run_id) for fact in facts]
    rows = UnitOfWork(conn, runs, ("dag_pk", "run_id"), set(keys))
    for key, fact in zip(keys, facts, strict=True):
        row = rows[key]
        row["source_id"] = source_id
        row["first_seen_at"] = min(fact.observed_at, row["first_seen_at"] or fact.observed_at)
        _mark_active(row, fact.observed_at)
        if isinstance(fact, f.Run):
            _merge_run(row, fact)
    for row in rows:
        row["sort_at"] = compute_sort_time(row)
    changed_rows = rows.save_changes()
    changes.runs = {row["id"] for row in changed_rows}
    changes.dags_with_changed_runs = {row["dag_pk"] for row in changed_rows}
    changes.run_pks = {(fact.dag_id, fact.run_id): rows[key]["id"] for key, fact in zip(keys, facts, strict=True)}


def _merge_run(row: Row, fact: f.Run) -> None:
    """Airflow's database takes precedence, but a later provisional fact can end a run that it shows as unfinished."""
    if row["superseded_state"]:
        row["state"], row["ended_at"], row["superseded_state"] = row["superseded_state"], None, None
    has_ended = fact.state in ENDED_RUN_STATES
    _merge_fields(row, RUN_FIELDS, fact, has_ended=has_ended)
    if fact.is_hint and has_ended:
        reported_end = (fact.ended_at or fact.observed_at, fact.state)
        stored_end = (row["provisional_ended_at"], row["provisional_state"])
        if row["provisional_ended_at"] is None or reported_end > stored_end:
            row["provisional_ended_at"], row["provisional_state"] = reported_end
    if (
        row["provisional_ended_at"]
        and row["state"] not in ENDED_RUN_STATES
        and row["provisional_ended_at"] > get_observed_at(RUN_FIELDS.get_version(row["field_versions"], "state"))
    ):
        row["superseded_state"] = row["state"]
        row["state"], row["ended_at"] = row["provisional_state"], row["provisional_ended_at"]
