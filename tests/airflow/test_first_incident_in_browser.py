import re

from playwright.sync_api import expect

DAG_SOURCE = """
    from datetime import datetime

    from airflow.decorators import dag, task

    @dag(schedule=None, start_date=datetime(2024, 1, 1), is_paused_upon_creation=False)
    def browser_orders():
        @task
        def load():
            print("opening the warehouse")
            raise ValueError("column discount_cents does not exist")

        load()

    browser_orders()
"""
EXPECTED_ERROR = "ValueError: column discount_cents does not exist"


def test_add_a_source_see_a_dag_fail_open_the_incident_and_read_the_error(airflow, page):
    airflow.add_dags("browser_orders.py", DAG_SOURCE, "browser_orders")
    page.goto("/")
    page.get_by_role("link", name="Add source").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("Options").click()
    fields = {
        "Name": "prod",
        "Airflow URL": airflow.url,
        "Username": airflow.username,
        "Password": "not the password",
        "Poll interval (s)": "2",
        "Include DAGs": "browser_*",
    }
    for label, value in fields.items():
        dialog.get_by_label(label, exact=True).fill(value)
    dialog.get_by_role("button", name="Test connection").click()
    expect(dialog.get_by_role("alert")).to_contain_text("password")
    dialog.get_by_label("Password", exact=True).fill(airflow.password)
    dialog.get_by_role("button", name="Test connection").click()
    expect(dialog.get_by_role("status")).to_contain_text(f"Airflow {airflow.major}.")
    dialog.get_by_role("button", name="Add source").click()

    page.get_by_role("button", name="Edit", exact=True).click()
    dialog.get_by_role("button", name="Save").click()
    expect(dialog).to_have_count(0)
    page.get_by_role("button", name="Test connection").click()
    expect(page.get_by_role("status").filter(has_text=f"Airflow {airflow.major}.")).to_be_visible()
    page.get_by_role("link", name=re.compile(r"^DAGs 1 ")).click()
    expect(page.get_by_role("row", name="browser_orders")).to_be_visible()

    run_id = airflow.trigger_dag("browser_orders")
    airflow.wait_for_run("browser_orders", run_id, "failed")
    expect(page.get_by_role("row", name="browser_orders")).to_contain_text(EXPECTED_ERROR)
    page.get_by_role("link", name="Incidents").click()
    page.get_by_role("link", name="load in browser_orders failed").click()
    cause = page.locator("section", has=page.get_by_role("heading", name="Cause"))
    expect(cause).to_contain_text(EXPECTED_ERROR)
    expect(cause).to_contain_text(run_id)

    cause.get_by_role("link", name="load", exact=True).click()
    page.get_by_label("Filter lines").fill("opening the")
    expect(page.get_by_role("region", name="Log")).to_contain_text("opening the warehouse")
