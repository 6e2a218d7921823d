"""Generates a large installation. DAGs are ingested normally, and runs are inserted directly into the tables."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import msgspec
import sqlalchemy as sa

from dagwatch.catalog.sources import Source
from dagwatch.db.engine import Database
from dagwatch.db.tables.catalog import dags, runs, tasks, tries
from dagwatch.db.tables.health import run_results
from dagwatch.deadlines.store import save_deadline
from dagwatch.domain import facts as f
from dagwatch.domain.deadlines import DeadlineConfig
from dagwatch.domain.merging import make_version
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts

DAG_COUNT, TASKS_PER_DAG, DEADLINE_COUNT = 2000, 17, 200
WIDE_DAG_TASK_COUNT, MAP_LENGTH, LARGE_DAG_RUN_COUNT = 1000, 10_000, 25
WAREHOUSE = "postgres://lake:5432"


def build_dataset_name(dag_index: int, task_index: int) -> f.DatasetName:
    return f.DatasetName(WAREHOUSE, f"lake.public.table_{dag_index}_{task_index}")


def format_run_id(run_after: datetime) -> str:
    return f"scheduled__{run_after.isoformat()}"


def ingest_definitions(db: Database, source: Source, observed_at: datetime) -> None:
    prepared = PreparedFacts(source, "plugin", _generate_definitions(observed_at))
    with db.write() as conn:
        ingest_facts(conn, [prepared], observed_at)


def add_deadlines(db: Database, now: datetime) -> None:
    with db.write() as conn:
        for dag_index in range(0, DAG_COUNT, DAG_COUNT // DEADLINE_COUNT):
            deadline_config = DeadlineConfig(
                name=f"deadline_{dag_index}", at=f"{dag_index % 24}:30", source="prod", dag_id=f"dag_{dag_index}"
            )
            save_deadline(conn, deadline_config, now)


def _generate_definitions(observed_at: datetime) -> Iterator[f.AirflowFact]:
    """Each task adds three edges: a task dependency, an output table, and an input table from an earlier DAG."""
    rng = random.Random(1)
    for dag_index in range(DAG_COUNT):
        labels = {
            "tags": [f"tag_{dag_index % 40}"],
            "owners": [f"team_{dag_index % 25}"],
            "fileloc": f"dags/dag_{dag_index}.py",
        }
        yield f.Dag(observed_at=observed_at, dag_id=f"dag_{dag_index}", is_active=True, schedule="0 * * * *", **labels)
        for task_index in range(TASKS_PER_DAG):
            yield f.Task(
                observed_at=observed_at,
                dag_id=f"dag_{dag_index}",
                task_id=f"task_{task_index}",
                downstream_task_ids=[f"task_{task_index + 1}"] if task_index + 1 < TASKS_PER_DAG else [],
                inlets=[build_dataset_name(rng.randrange(dag_index - 300, dag_index), rng.randrange(TASKS_PER_DAG))],
                outlets=[build_dataset_name(dag_index, task_index)],
                links=[f.CrossDagDependency("trigger", f"dag_{dag_index + 1}")]
                if task_index + 1 == TASKS_PER_DAG and dag_index % 9 == 0
                else [],
            )
    for dag_id in ("wide", "mapped"):
        yield f.Dag(observed_at=observed_at, dag_id=dag_id, is_active=True, schedule="0 * * * *")
    yield f.Task(observed_at=observed_at, dag_id="mapped", task_id="task_0", is_mapped=True)
    for task_index in range(WIDE_DAG_TASK_COUNT):
        downstream_task_ids = [f"task_{task_index + 40}"] if task_index + 40 < WIDE_DAG_TASK_COUNT else []
        yield f.Task(
            observed_at=observed_at,
            dag_id="wide",
            task_id=f"task_{task_index}",
            downstream_task_ids=downstream_task_ids,
        )


def encode_failed_run(dag_id: str) -> bytes:
    """Returns JSON lines for a run that has just failed."""
    now = datetime.now(UTC)
    run = {"observed_at": now, "dag_id": dag_id, "run_id": f"manual__{now.isoformat()}"}
    run |= {"state": "failed", "started_at": now, "ended_at": now}
    return msgspec.json.Encoder().encode_lines([f.Run(**run), f.Try(**run, task_id="task_0", try_number=1)])


def add_runs(db: Database, latest: datetime, hours_ago: range) -> None:
    """Inserts an hourly run of every DAG, with tries and run results. The two large DAGs get only the latest runs."""
    with db.write() as conn:
        is_sqlite = conn.dialect.name == "sqlite"
        # Checking the foreign keys of each generated row would take longer than inserting it.
        conn.exec_driver_sql(
            "PRAGMA cache_size = -2000000" if is_sqlite else "SET LOCAL session_replication_role = replica"
        )
        is_new = runs.c.id > (conn.scalar(sa.select(sa.func.max(runs.c.id))) or 0)
        for age_hours in reversed(hours_ago):
            _add_hourly_runs(
                conn, latest - timedelta(hours=age_hours), include_large_dags=age_hours < LARGE_DAG_RUN_COUNT
            )
        if not is_sqlite:
            conn.exec_driver_sql("ANALYZE runs, tasks")
        seconds = sa.type_coerce(runs.c.sort_at, sa.Float) / 1e6 if is_sqlite else sa.extract("epoch", runs.c.sort_at)
        _add_tries(conn, is_new)
        _add_run_results(conn, is_new, sa.cast(seconds, sa.Float))


def _insert_from_select(conn: sa.Connection, target: sa.Table, query: sa.Select, values: dict[str, object]) -> None:
    columns = [
        value
        if isinstance(value, sa.ColumnElement)
        else sa.cast(sa.literal(value, target.c[name].type), target.c[name].type)
        for name, value in values.items()
    ]
    labeled_columns = (column.label(name) for name, column in zip(values, columns, strict=True))
    select = query.with_only_columns(*labeled_columns, maintain_column_froms=True)
    conn.execute(target.insert().from_select(list(values), select))


def _add_hourly_runs(conn: sa.Connection, run_after: datetime, *, include_large_dags: bool) -> None:
    dag_filter = dags.c.dag_id.startswith("dag_") | dags.c.dag_id.in_(["wide", "mapped"] if include_large_dags else [])
    end = run_after + timedelta(seconds=61.234567)
    values = {
        "dag_pk": dags.c.id,
        "source_id": dags.c.source_id,
        "run_id": format_run_id(run_after),
        "run_type": "scheduled",
    }
    values |= dict.fromkeys(
        ("logical_date", "run_after", "queued_at", "started_at", "sort_at", "first_seen_at"), run_after
    )
    values |= {"ended_at": end, "active_at": end, "is_active": True, "field_versions": make_version(end, 1)}
    values["state"] = sa.case(((dags.c.id + run_after.hour * 7) % 50 == 0, "failed"), else_="success")
    _insert_from_select(conn, runs, sa.select(dags).where(dag_filter), values)


def _add_tries(conn: sa.Connection, is_new: sa.ColumnElement[bool]) -> None:
    values = {"run_pk": runs.c.id, "task_id": tasks.c.task_id, "map_index": -1, "try_number": 1, "pool": "default_pool"}
    values |= {name: runs.c[name] for name in ("queued_at", "started_at", "ended_at", "field_versions")}
    values["state"] = sa.case((tasks.c.task_id == f"task_{TASKS_PER_DAG - 1}", runs.c.state), else_="success")
    task_query = sa.select(runs).join(tasks, tasks.c.dag_pk == runs.c.dag_pk).where(is_new)
    _insert_from_select(conn, tries, task_query.where(~tasks.c.is_mapped), values)
    indexes = sa.select(sa.literal(0).label("n")).cte(recursive=True)
    indexes = indexes.union_all(sa.select(indexes.c.n + 1).where(indexes.c.n < MAP_LENGTH - 1))
    for run_pk in conn.scalars(task_query.where(tasks.c.is_mapped)).all():
        mapped_query = task_query.join(indexes, sa.true()).where(runs.c.id == run_pk)
        _insert_from_select(conn, tries, mapped_query, values | {"map_index": indexes.c.n})


def _add_run_results(
    conn: sa.Connection, is_new: sa.ColumnElement[bool], epoch_seconds: sa.ColumnElement[float]
) -> None:
    task_query = sa.select(runs).join(tasks, tasks.c.dag_pk == runs.c.dag_pk)
    for query, task_id in ((sa.select(runs), sa.literal("")), (task_query, tasks.c.task_id)):
        is_failed = (runs.c.state == "failed") & task_id.in_(["", f"task_{TASKS_PER_DAG - 1}"])
        values = {"dag_pk": runs.c.dag_pk, "task_id": task_id, "run_pk": runs.c.id, "is_failed": is_failed}
        values |= {
            "at": epoch_seconds + 0.123,
            "due": epoch_seconds,
            "end": epoch_seconds + 61.234,
            "queued_s": 0.123,
            "try_number": 1,
            "instances": 1,
        }
        values |= {"is_flaky": False, "is_backfill": False, "map_index": -1}
        values["duration_s"] = sa.case((~is_failed, 58.5 + runs.c.id % 7))
        _insert_from_select(conn, run_results, query.where(is_new), values)
