"""The DAGs of two teams for test_sign_in.py. Everything of the other team contains MARKER."""

import re
import uuid
from contextlib import contextmanager
from itertools import product
from urllib.parse import urlencode

MARKER = "zzmarker"
OWN_DAG, SHARED_DAG, OTHER_DAG = "signin_own", "signin_own_shared", f"signin_{MARKER}"
LOGICAL_DATE = "2024-01-01T00:00:00+00:00"
_IMPORTS = """
import logging

import pendulum
from airflow import DAG
from airflow.decorators import task

try:
    from airflow.providers.standard.sensors.external_task import ExternalTaskMarker
    from airflow.sdk import Asset
except ImportError:
    from airflow import Dataset as Asset
    from airflow.sensors.external_task import ExternalTaskMarker

START = pendulum.datetime(2024, 1, 1)
"""
# By file name, the source and its DAGs.
_FILES = {
    "signin_own.py": (
        f"""
with DAG("{OWN_DAG}", schedule=None, start_date=START, tags=["own"]):
    task(lambda: 1, task_id="greet", outlets=[Asset("signin-teams://own")])()
""",
        [OWN_DAG],
    ),
    "signin_shared.py": (
        f"""
with DAG("{SHARED_DAG}", schedule=None, start_date=START):
    ExternalTaskMarker(task_id="greet", external_dag_id="{OTHER_DAG}", external_task_id="greet")

other_dag = DAG("{OTHER_DAG}_shared", schedule=[Asset("signin-teams://own")], start_date=START)
""",
        [SHARED_DAG, f"{OTHER_DAG}_shared"],
    ),
    f"signin_{MARKER}.py": (
        f"""
with DAG("{OTHER_DAG}", schedule=None, start_date=START, tags=["{MARKER}_tag"], default_args={{"owner": "{MARKER}"}}):

    @task(outlets=[Asset("signin-teams://{MARKER}_table")])
    def greet():
        logging.getLogger("airflow.task").error("{MARKER}_log")
        return "{MARKER}_xcom"

    greet()
    ExternalTaskMarker(task_id="{MARKER}_task", external_dag_id="{MARKER}_absent", external_task_id="absent")
""",
        [OTHER_DAG],
    ),
}


@contextmanager
def deploy_dags(airflow, run_id, send_admin_request):
    """Yields the path parameters for the other team's file and, at index 1, for the shared file."""
    # Writing every file first lets Airflow parse them in one cycle.
    for filename, (source, _) in _FILES.items():
        (airflow.dags_directory / filename).write_text(f"{_IMPORTS}{source}# {uuid.uuid4()}\n")
    try:
        for filename, (_, dag_ids) in _FILES.items():
            airflow.add_dags(filename, (airflow.dags_directory / filename).read_text(), *dag_ids)
        for dag_id in (OWN_DAG, OTHER_DAG):
            body = {"dag_run_id": run_id, "logical_date": LOGICAL_DATE}
            send_admin_request("POST", f"/dags/{dag_id}/dagRuns", body).raise_for_status()
        for dag_id in (OWN_DAG, OTHER_DAG):
            airflow.wait_for_run(dag_id, run_id, "success")
        _insert_errors(airflow)
        yield [
            {
                "file_token": send_admin_request("GET", f"/dags/{dag_id}").json()["file_token"],
                "import_error_id": error_row["id"],
                "asset_id": airflow.execute_sql(
                    f"select id from {'asset' if airflow.major == 3 else 'dataset'} where uri like '%{MARKER}%'"
                )[0]["id"],
                "xcom_key": "return_value",
                "try_number": 1,
                "task_try_number": 1,
                "version_number": 1,
            }
            for dag_id, filename in ((OTHER_DAG, f"signin_{MARKER}.py"), (SHARED_DAG, "signin_shared.py"))
            for error_row in airflow.execute_sql(f"select id from import_error where filename like '%{filename}'")
        ]
    finally:
        airflow.execute_sql("delete from import_error where filename like '%signin_%'")
        for filename, (_, dag_ids) in _FILES.items():
            (airflow.dags_directory / filename).unlink()
            for dag_id in dag_ids:
                send_admin_request("DELETE", f"/dags/{dag_id}")


def _insert_errors(airflow):
    """A file that really failed to import would deactivate its DAGs."""
    columns, values = ("filename, bundle_name", "relative_fileloc, bundle_name")
    if airflow.major == 2:
        columns, values = "filename", "fileloc"
    for filename, (_, dag_ids) in _FILES.items():
        airflow.execute_sql(
            f"insert into import_error ({columns}, timestamp, stacktrace) "
            f"select {values}, last_parsed_time, :text from dag where dag_id = :dag_id",
            text=f"Error in {filename} of {dag_ids}",
            dag_id=dag_ids[0],
        )
    airflow.execute_sql(
        "insert into dag_warning (dag_id, warning_type, message, timestamp) "
        "select dag_id, 'non-existent pool', :text, last_parsed_time from dag where dag_id = :dag_id",
        text=f"{MARKER}_warning",
        dag_id=OTHER_DAG,
    )


def load_other_rows(airflow):
    queries = [
        "select is_paused from dag",
        "select run_id, state from dag_run",
        "select task_id, state, try_number from task_instance",
    ]
    return [sorted(map(str, airflow.execute_sql(f"{query} where dag_id = :id", id=OTHER_DAG))) for query in queries]


def find_markers(text):
    return set(re.findall(rf"\w*{MARKER}\w*", text))


def list_dag_ids(json_text):
    return set(re.findall(r'"dag_id": ?"(.*?)"', json_text))


def list_pages(run_id):
    """Airflow 2's pages, which are in no schema."""
    lists = ("dagrun", "job", "log", "slamiss", "taskinstance", "taskreschedule", "triggerview", "xcom")
    global_pages = [
        *(f"/{name}/list/" for name in lists),
        *("/home", "/datasets", "/dag-dependencies", "/cluster_activity", "/dagmodel/autocomplete?query=signin"),
        *("/object/dataset_dependencies", "/object/datasets_summary", "/dagrun/api/read", "/xcom/api/read"),
    ]
    task_query = {"task_id": "greet", "execution_date": LOGICAL_DATE, "run_id": run_id, "try_number": 1}
    task_pages = ("task", "log", "xcom", "rendered-templates", "get_logs_with_metadata")
    data_pages = ("object/grid_data", "object/graph_data", "object/task_instances", "object/calendar_data")
    return [
        *global_pages,
        # Naming a DAG of the team must not authorize a page that ignores the parameter.
        *(f"{path}{'&' if '?' in path else '?'}dag_id={OWN_DAG}" for path in global_pages),
        *(f"/{page}?{urlencode(task_query | {'dag_id': OTHER_DAG})}" for page in task_pages + data_pages),
        f"/dags/{OWN_DAG}/grid",
        *(
            f"/dags/{dag_id}/{page}?dag_id={SHARED_DAG}"
            for dag_id, page in product((OTHER_DAG, SHARED_DAG), ("grid", "graph", "code", "details", "audit_log"))
        ),
    ]
