"""DAGs that run SQL and declare no inlets or outlets. They run on Airflow 2 and 3."""

from datetime import datetime

from airflow import DAG
from airflow.decorators import task
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook

DAG_OPTIONS = {
    "schedule": None,
    "start_date": datetime.fromisoformat("2026-01-01T00:00:00+00:00"),
    "is_paused_upon_creation": False,
}

for dag_id in ("sql_clean", "sql_clean_copy"):
    with DAG(dag_id, **DAG_OPTIONS) as globals()[dag_id]:
        SQLExecuteQueryOperator(
            task_id="clean",
            conn_id="sql_db",
            sql=[
                "CREATE TEMP TABLE staged AS SELECT * FROM raw_orders WHERE buyer <> 'Ann Smith {{ run_id }}'",
                "INSERT INTO orders (amount) SELECT amount FROM staged",
            ],
        )

with DAG("sql_report", **DAG_OPTIONS) as report:

    @task
    def sum_revenue():
        sql = "INSERT INTO revenue (total) SELECT sum(amount) FROM orders WHERE buyer <> %s"
        PostgresHook(postgres_conn_id="sql_db").run(sql, parameters=["Ann Smith"])

    sum_revenue()
