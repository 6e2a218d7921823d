"""DAGs that fail in ways that Dagwatch diagnoses: beneath a wrapper, after a deploy, and repeatedly."""

import sys

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, task
from carriers import PARCEL_LIMITS, RATES_TABLE

DAG_OPTIONS = {"default_args": {"owner": "logistics"}, "tags": ["shipping"], "schedule": None}
RATES_SCRIPT = f"""
import sqlite3
database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE carrier_rates (zone text, price int)")
print("Reading the rates", flush=True)
database.execute("SELECT zone, price FROM {RATES_TABLE}")
"""

with DAG("shipping_rates", description="Loads the carriers' prices, with a Bash task", **DAG_OPTIONS):
    # Airflow reports only "Bash command failed". The cause is in the script's output.
    BashOperator(task_id="load_rates", bash_command=f"{sys.executable} - <<'EOF'{RATES_SCRIPT}EOF")

with DAG("shipping_labels", description="Prints the labels of today's parcels", **DAG_OPTIONS):

    @task
    def check_parcels():
        print("The weight limit is", PARCEL_LIMITS["weight_kg"])

    check_parcels()

with DAG("parcel_tracking", description="Fetches tracking events from the carrier", **DAG_OPTIONS):

    @task
    def fetch_events(ti=None):
        # A rerun fixes this, as it did in the simulated history.
        if ti.try_number == 1:
            raise TimeoutError("Connection to tracking.carrier.example:443 timed out")

    fetch_events()
