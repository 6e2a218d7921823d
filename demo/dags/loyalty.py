"""DAGs that declare no inlets or outlets. Their lineage comes from the SQL that they run."""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, Connection, task

DEFAULT_ARGS = {"owner": "loyalty", "conn_id": "shop_db"}
DAG_OPTIONS = {"default_args": DEFAULT_ARGS, "tags": ["loyalty"], "schedule": "*/10 * * * *"}

with DAG("loyalty_points", description="Adds up each member's points, with a SQL operator", **DAG_OPTIONS):
    SQLExecuteQueryOperator(
        task_id="add_up_points",
        sql=[
            "CREATE TEMP TABLE paid AS\nSELECT member_id, amount FROM purchases WHERE status = 'paid'",
            "DELETE FROM points",
            "INSERT INTO points (member_id, points)\nSELECT member_id, sum(amount) * 10 FROM paid GROUP BY member_id",
        ],
    )

with DAG("loyalty_tiers", description="Ranks members, with a hook in a Python task", **DAG_OPTIONS):

    @task
    def assign_tiers():
        statements = [
            "DELETE FROM tiers",
            "INSERT INTO tiers (name, tier)\n"
            "SELECT m.name, CASE WHEN p.points > 500 THEN 'gold' ELSE 'silver' END\n"
            "FROM members m JOIN points p ON p.member_id = m.id",
        ]
        Connection.get("shop_db").get_hook().run(statements)

    assign_tiers()
