"""DAGs for the plugin's tests. They import on every supported Airflow version."""

import os
import signal
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import airflow
import attrs
import pendulum
from airflow.exceptions import AirflowSkipException

if airflow.__version__.startswith("2."):
    from airflow import DAG
    from airflow import Dataset as Asset
    from airflow.decorators import task
    from airflow.lineage.entities import File, Table
    from airflow.models import Variable
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor
    from airflow.sensors.python import PythonSensor
    from airflow.utils.task_group import TaskGroup
else:
    from airflow.providers.common.compat.lineage.entities import File, Table
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor
    from airflow.providers.standard.sensors.python import PythonSensor
    from airflow.sdk import DAG, Asset, TaskGroup, Variable, task
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

HOME = Path(os.environ["AIRFLOW_HOME"])
START = pendulum.datetime(2024, 1, 1, tz="Europe/Berlin")
RETRY = {"retries": 1, "retry_delay": timedelta(0)}
MIB = 2**20
RECORD_QUERY_SQL = "insert into executed_queries select {}, current_query(), current_setting('application_name')"


def create_dag(dag_id, schedule=None, **options):
    return DAG(dag_id, schedule=schedule, start_date=START, catchup=False, **options)


def is_repeated_call(name):
    """Returns whether an earlier call, in any process, had the same `name`."""
    marker_file = HOME / f"plugin-{name}"
    is_repeated = marker_file.exists()
    marker_file.touch()
    return is_repeated


@attrs.define
class OpenLineageDataset:
    """Has the fields of an OpenLineage dataset. The OpenLineage client is not installed with Airflow 2.5."""

    namespace: str = "postgres://db:5432"
    name: str = "shop.public.refunds"
    facets: str = "Facet(name='other')"


with create_dag("plugin_mixed", tags=["b", "a"], description="Every final state", default_args={"owner": "data"}):

    @task(**RETRY)
    def flaky(run_id=None):
        if not is_repeated_call(f"flaky-{run_id}"):
            raise ConnectionError("try again")

    @task
    def leaks_secret():
        raise ValueError(f"login with {Variable.get('plugin_password')} was rejected")

    @task
    def skips():
        raise AirflowSkipException

    @task
    def killed():
        os.kill(os.getpid(), signal.SIGKILL)

    @task(execution_timeout=timedelta(seconds=1))
    def slow():
        time.sleep(60)

    @task
    def each(number):
        return number

    with TaskGroup("group"):
        each.expand(number=[1, 2])
    leaks_secret() >> EmptyOperator(task_id="blocked")
    skips() >> EmptyOperator(task_id="after_skip")
    flaky(), killed(), slow(), EmptyOperator(task_id="empty")
    PythonSensor(
        task_id="rescheduled_sensor",
        python_callable=lambda run_id: is_repeated_call(f"poke-{run_id}"),
        mode="reschedule",
        # Airflow fails a sensor that is rescheduled before its previous process exits, as on a busy machine.
        poke_interval=15,
    )

with create_dag("plugin_small"):

    @task(**RETRY)
    def fails(run_id=None):
        raise RuntimeError(f"failure in {run_id}")

    fails()

with create_dag("plugin_lineage"):

    @task(
        inlets=[
            "s3://raw/{{ run_id }}/orders.json",
            "//airflow/dev/dags/etl/tasks/load",
            File("gs://in/a"),
            OpenLineageDataset(),
        ],
        outlets=[Asset("s3://plugin/orders"), Table(database="shop", cluster="mysql://db:3306", name="{{ run_id }}")],
    )
    def declares_lineage():
        pass

    @task
    def sql_hook():
        from airflow.providers.postgres.hooks.postgres import PostgresHook

        PostgresHook("plugin_db").run(RECORD_QUERY_SQL.format("%s"), parameters=["bound_parameter"])

    declares_lineage()
    SQLExecuteQueryOperator(
        task_id="sql_operator",
        conn_id="plugin_db",
        sql=RECORD_QUERY_SQL.format("'{{ task.task_id }}'"),
    )
    sql_hook()
    TriggerDagRunOperator(task_id="triggers", trigger_dag_id="plugin_{{ 'target' }}")

with create_dag("plugin_target", is_paused_upon_creation=True):
    ExternalTaskSensor(task_id="sensor", external_dag_id="plugin_mixed", external_task_ids=["flaky", "slow"])
    ExternalTaskMarker(task_id="marker", external_dag_id="plugin_small", external_task_id="fails")
    TriggerDagRunOperator.partial(task_id="mapped_trigger").expand(trigger_dag_id=["plugin_cron", "plugin_interval"])

for name, schedule in {
    "cron": "30 2 * * *",
    "interval": timedelta(hours=26),
    "asset": [Asset("s3://plugin/never")],
}.items():
    with create_dag(f"plugin_{name}", schedule, is_paused_upon_creation=True):
        EmptyOperator(task_id="noop")

with create_dag("plugin_excluded"):
    task(lambda: None, task_id="noop")()

with create_dag("plugin_memory", params={"dagwatch_memory_limit": "400MiB"}):

    def allocate_memory(size):
        buffer = b"x" * size
        time.sleep(120)
        return len(buffer)

    @task(**RETRY)
    def allocates_in_child():
        if not os.fork():
            allocate_memory(500 * MIB)
        time.sleep(120)

    @task
    def suppresses_error():
        while True:
            with suppress(Exception):
                allocate_memory(500 * MIB)

    @task(params={"dagwatch_memory_limit": "1GiB"})
    def shares_pages():
        buffer = b"x" * 450 * MIB
        for _ in range(4):
            if not os.fork():
                time.sleep(3)
                os._exit(0)
        for _ in range(4):
            os.wait()
        return len(buffer)

    allocates_in_child(), suppresses_error(), shares_pages()

with create_dag("plugin_loop"):

    @task(**RETRY)
    def loops(run_id=None):
        if not is_repeated_call(f"loop-{run_id}"):
            try:
                (HOME / f"plugin-pid-{run_id}").write_text(str(os.getpid()))
                while True:
                    time.sleep(0.1)
            finally:
                (HOME / f"plugin-cleaned-{run_id}").touch()

    loops()
