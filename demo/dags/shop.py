"""The DAGs of a small online shop. Most tasks only sleep."""

import random
import time

from airflow.providers.standard.operators.python import PythonOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Asset, TaskGroup

RAW_ORDERS = Asset("postgres://warehouse:5432/shop/raw/orders")
ORDERS = Asset("postgres://warehouse:5432/shop/core/orders")
PAYMENTS = Asset("postgres://warehouse:5432/shop/core/payments")
REVENUE = Asset("postgres://warehouse:5432/shop/finance/daily_revenue")
STOCK = Asset("postgres://warehouse:5432/shop/core/stock_levels")


def simulate_work(seconds: float) -> None:
    time.sleep(seconds * random.uniform(0.9, 1.1))


def create_task(task_id: str, seconds: float, **options: object) -> PythonOperator:
    return PythonOperator(task_id=task_id, python_callable=simulate_work, op_args=[seconds], **options)


def create_dag(dag_id: str, schedule: str | None, owner: str, tags: list[str], description: str) -> DAG:
    return DAG(dag_id, schedule=schedule, default_args={"owner": owner}, tags=tags, description=description)


with create_dag("orders_ingest", "0 * * * *", "data-platform", ["core"], "Copies new orders into the warehouse"):
    with TaskGroup("extract") as extract:
        create_task("web_shop", 6, outlets=[RAW_ORDERS])
        create_task("marketplace", 4, outlets=[RAW_ORDERS], retries=2, retry_delay=5)
    extract >> create_task("deduplicate", 3) >> create_task("load_orders", 8, inlets=[RAW_ORDERS], outlets=[ORDERS])

with create_dag("inventory_snapshot", "20 */3 * * *", "logistics", ["core"], "Counts the stock of each warehouse"):
    count_stock = PythonOperator.partial(task_id="count_stock", python_callable=simulate_work)
    count_stock.expand(op_args=[[2], [3], [4]]) >> create_task("merge_counts", 3, outlets=[STOCK])


def load_payments() -> None:
    rows = [{"payment_id": 1041, "amount": 18.5, "currency_code": "EUR"}]
    print(f"Loading {len(rows)} rows")
    for row in rows:
        print(row["payment_id"], row["amount"], row["currency"])


with create_dag("payments_sync", "40 */4 * * *", "payments", ["finance"], "Loads settlements from the card processor"):
    # Fails: the processor has renamed a column.
    load = PythonOperator(task_id="load_payments", python_callable=load_payments, outlets=[PAYMENTS])
    create_task("fetch_settlements", 3) >> load >> create_task("reconcile", 5)

with create_dag("search_index", "10 */6 * * *", "search", ["storefront"], "Rebuilds the product search index"):
    # Slow: build_index takes about ten seconds in the simulated history.
    create_task("export_products", 2, inlets=[STOCK]) >> create_task("build_index", 100) >> create_task("swap_alias", 1)

with create_dag("finance_daily", "0 6 * * *", "finance", ["finance"], "Builds the daily revenue table"):
    revenue = create_task("build_revenue", 12, inlets=[ORDERS, PAYMENTS], outlets=[REVENUE])
    report = TriggerDagRunOperator(task_id="start_report", trigger_dag_id="revenue_report")
    create_task("exchange_rates", 2) >> revenue >> report

with create_dag("revenue_report", None, "finance", ["finance"], "Mails the revenue report"):
    create_task("render", 4, inlets=[REVENUE]) >> create_task("send", 1)

# Late: in the simulated history, an external system triggered this DAG every two hours and then stopped.
with create_dag("partner_feed", None, "partnerships", ["storefront"], "Imports the partner catalog on delivery"):
    create_task("download", 4) >> create_task("import_catalog", 7)
