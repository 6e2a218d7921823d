"""Store the first start of resumed tries and earlier schedules, and rebuild the results of deleted runs"""

import sqlalchemy as sa
from alembic import op

from dagwatch.db.schema import Json, RowId, Text, Time

revision = "0010"
down_revision = "0009"

# A sensor that was last queued this long after it became ready had been rescheduled.
MIN_WAIT_S = 15


def upgrade() -> None:
    op.add_column("tries", sa.Column("first_started_at", Time))
    op.add_column("tries", sa.Column("resumed_at", Time))
    op.create_table(
        "past_schedules",
        sa.Column("dag_pk", RowId, nullable=False),
        sa.Column("ended_at", Time, nullable=False),
        sa.Column("schedule_key", Text, nullable=False),
        sa.ForeignKeyConstraint(["dag_pk"], ["dags.id"], name="fk_past_schedules_dag_pk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("dag_pk", "ended_at", name="pk_past_schedules"),
    )
    op.execute("""
        INSERT INTO past_schedules (dag_pk, ended_at, schedule_key)
        SELECT dag_pk, changed_at, '' FROM dag_evaluation_states WHERE changed_at IS NOT NULL
    """)
    # Release 0.1.0 dropped the results of a run that was deleted in Airflow. Evaluating the run records them again.
    op.execute("""
        INSERT INTO queued_jobs (kind, "key", due_at, failures)
        SELECT 'judge_run', CAST(id AS TEXT), first_seen_at, 0 FROM runs
        WHERE NOT is_active
            AND NOT EXISTS (SELECT 1 FROM queued_jobs WHERE kind = 'judge_run' AND "key" = CAST(runs.id AS TEXT))
    """)
    _reactivate_unread_runs()
    _clear_last_poke_durations()


def _reactivate_unread_runs() -> None:
    """With the option `runs` at 0, the plugin sent empty snapshots, which deactivated runs that still exist."""
    conn = op.get_bind()
    for source_id, options in conn.execute(
        sa.select(sa.table("sources", sa.column("id"), sa.column("options", Json)))
    ).all():
        if options.get("runs") == 0:
            for statement in (
                """UPDATE runs SET is_active = TRUE WHERE source_id = :id AND NOT is_active
                AND state IN ('success', 'failed') AND dag_pk IN (SELECT id FROM dags WHERE is_active)""",
                """DELETE FROM snapshots WHERE source_id = :id AND "of" = 'runs'""",
            ):
                conn.execute(sa.text(statement), {"id": source_id})


def _clear_last_poke_durations() -> None:
    """The stored duration of a rescheduled sensor is its last poke, a baseline that each whole wait would breach."""
    conn = op.get_bind()
    tasks = sa.table(
        "tasks", *map(sa.column, ("dag_pk", "task_id", "operator")), sa.column("downstream_task_ids", Json)
    )
    results = sa.table(
        "run_results", *map(sa.column, ("dag_pk", "run_pk", "task_id", "at", "end", "queued_s", "duration_s"))
    )
    others = results.alias()
    ready_at = sa.case((others.c.task_id == "", others.c.at), else_=others.c.end)
    for sensor in conn.execute(sa.select(tasks).where(sa.func.lower(tasks.c.operator).like("%sensor%"))).all():
        dag_tasks = conn.execute(sa.select(tasks).where(tasks.c.dag_pk == sensor.dag_pk))
        upstream_ids = [task.task_id for task in dag_tasks if sensor.task_id in task.downstream_task_ids]
        last_ready_at = sa.select(sa.func.max(ready_at)).where(
            others.c.run_pk == results.c.run_pk, others.c.task_id.in_(["", *upstream_ids])
        )
        conn.execute(
            results.update()
            .where(results.c.dag_pk == sensor.dag_pk, results.c.task_id == sensor.task_id, results.c.duration_s < 60)
            .where(results.c.at - results.c.queued_s - MIN_WAIT_S > last_ready_at.scalar_subquery())
            .values(duration_s=None)
        )
