from datetime import timedelta

import pendulum
from airflow.exceptions import AirflowSkipException
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

try:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sdk import DAG, Asset, task
except ImportError:
    from airflow import DAG
    from airflow import Dataset as Asset
    from airflow.decorators import task
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator

START = pendulum.datetime(2024, 1, 1, tz="Europe/Berlin")
ORDERS = Asset("s3://pull/orders")
PAUSED = {"start_date": START, "catchup": False, "is_paused_upon_creation": True}

with DAG("pull_mixed", start_date=START, schedule=None):

    @task(retries=1, retry_delay=timedelta(seconds=0))
    def each(number, ti=None):
        if number == 1 and ti.try_number == 1:
            raise ConnectionError("try again")

    @task
    def load(ti=None):
        if ti.try_number == 1:
            raise ValueError("no such column: total\nin orders, with password=hunter2")

    @task
    def skips():
        raise AirflowSkipException

    each.expand(number=[0, 1])
    load() >> EmptyOperator(task_id="publish")
    skips() >> EmptyOperator(task_id="after_skip")

with DAG("pull_waiting", start_date=START, schedule=None):

    @task(retries=3, retry_delay=timedelta(hours=20))
    def awaits_retry():
        raise TimeoutError("not yet")

    awaits_retry()

with DAG("pull_wide", start_date=START, schedule=None, max_active_tasks=200):
    for number in range(120):
        EmptyOperator(task_id=f"step_{number}")

with DAG("pull_links", start_date=START, schedule=None):
    TriggerDagRunOperator(task_id="start", trigger_dag_id="pull_{{ 'interval' }}")
    SQLExecuteQueryOperator(task_id="count", conn_id="pull_db", sql="select {{ 1 + 1 }}", do_xcom_push=False)

with DAG("pull_cron", schedule="30 2 * * *", tags=["b", "a"], description="Größe", **PAUSED):
    first = EmptyOperator(
        task_id="first",
        owner="ana",
        retries=2,
        retry_delay=timedelta(minutes=1),
        execution_timeout=timedelta(hours=1),
        queue="heavy",
        outlets=[ORDERS],
    )
    first >> EmptyOperator(task_id="second", owner="bo")

with DAG("pull_interval", schedule=timedelta(hours=26), **PAUSED):
    EmptyOperator(task_id="only")

with DAG("pull_consumer", schedule=[ORDERS], **PAUSED):
    EmptyOperator(task_id="only")
