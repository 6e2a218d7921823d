"""DAGs with cross-DAG dependencies: an asset, a sensor, and a trigger whose target DAG was renamed."""

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG, Asset

ORDERS = Asset("postgres://warehouse:5432/shop/core/orders")
SEGMENTS = Asset("postgres://warehouse:5432/shop/marketing/segments")
DAG_OPTIONS = {"default_args": {"owner": "marketing"}, "tags": ["marketing"]}

with DAG("customer_segments", schedule=[ORDERS], description="Groups customers whenever orders arrive", **DAG_OPTIONS):
    score = BashOperator(task_id="score_customers", bash_command="sleep 2", inlets=[ORDERS], outlets=[SEGMENTS])
    score >> BashOperator(
        task_id="export_audiences",
        bash_command="sleep 1",
        inlets=[SEGMENTS],
        # Every daily partition maps to the same lineage node.
        outlets=[Asset("file:///exports/audiences/dt={{ ds }}")],
    )

with DAG("newsletter", schedule=None, description="Mails this week's offers", **DAG_OPTIONS):
    wait = ExternalTaskSensor(
        task_id="wait_for_stock", external_dag_id="inventory_snapshot", external_task_id="merge_counts", timeout=60
    )
    send = BashOperator(task_id="send", bash_command="sleep 1", inlets=[SEGMENTS])
    wait >> send >> TriggerDagRunOperator(task_id="count_opens", trigger_dag_id="mail_statistics")
