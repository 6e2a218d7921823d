import os
from pathlib import Path

import kit.names
from airflow import DAG
from kit import ORDERS, Ids, Team
from kit.factories import START
from kit.operators import ExternalTaskMarker, ExternalTaskSensor as Wait, TriggerDagRunOperator

SETTINGS = {"targets": {"first": "a"}, "version": 2}

with DAG(Path(__file__).stem, start_date=START):
    # link: trigger constants imported shop_orders
    TriggerDagRunOperator(task_id="imported", trigger_dag_id=ORDERS)
    # link: trigger constants dotted shop_stock
    TriggerDagRunOperator(task_id="dotted", trigger_dag_id=kit.names.Ids.STOCK)
    # link: sensor constants alias_sales shop_stock a_v02
    Wait(
        task_id="alias_%s" % Team.SALES.value,
        external_dag_id=Ids.STOCK,
        external_task_id="{}_v{n:02d}".format(SETTINGS["targets"].get("first"), n=SETTINGS["version"]),
    )
    # link: sensor constants many constants_old x
    # link: sensor constants many constants_old y
    Wait(task_id="many", external_dag_id=os.path.basename(__file__).replace(".py", "_old"), external_task_ids=["x", "y"])
    # link: marker constants marker shop_orders load
    ExternalTaskMarker(**{"task_id": "marker", "external_dag_id": ORDERS}, external_task_id="LOAD".lower())
    # TriggerDagRunOperator(task_id="commented", trigger_dag_id="commented")
    """TriggerDagRunOperator(task_id="quoted", trigger_dag_id="quoted")"""
    if SETTINGS["version"] < 2:
        TriggerDagRunOperator(task_id="old", trigger_dag_id="old")

if __name__ == "__main__":
    TriggerDagRunOperator(task_id="main", trigger_dag_id="main", dag=DAG("main"))
