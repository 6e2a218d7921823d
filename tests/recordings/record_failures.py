"""Records the logs of tasks that fail under Airflow 2.11 and 3: `python -m tests.recordings.record_failures [SET...]`.

Each set in SCENARIO_SETS is written to failures-SET.ndjson.gz in this directory, which
tests/domain/diagnosis/test_recorded_failures.py reads. Recording needs PostgreSQL, curl, Node.js and a JDK.
"""

import gzip
import json
import os
import re
import socket
import sys
import tempfile
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness.airflow import Airflow, wait_until
from harness.install import ROOT, create_environment, run_uv
from harness.postgres import Postgres
from tests.recordings.failure_scenarios import SCENARIO_SETS

WAREHOUSE_SCHEMA = """
    create schema raw;
    create table raw.orders (id int primary key, amount int);
    insert into raw.orders values (1, 10), (2, null), (3, null);
    create role reporter login password 'reporter';
"""

DAG_FILE = """
    import json, os, runpy
    from datetime import datetime, timedelta
    from pathlib import Path
    from airflow import DAG
    try:
        from airflow.providers.standard.operators.bash import BashOperator
        from airflow.providers.standard.operators.python import PythonOperator
    except ImportError:
        from airflow.operators.bash import BashOperator
        from airflow.operators.python import PythonOperator

    HOME = Path(os.environ["AIRFLOW_HOME"])

    def save_error(context):
        error = context.get("exception")
        if isinstance(error, BaseException):
            (HOME / f"{context['ti'].task_id}.error").write_text(f"{type(error).__name__}: {error}")

    def run_script(path):
        runpy.run_path(path)

    with DAG("failures", schedule=None, start_date=datetime(2026, 1, 1), max_active_tasks=2):
        for name, operator, code, options in json.loads((HOME / "scenarios.json").read_text()):
            arguments = {"task_id": name, "on_failure_callback": save_error}
            if "timeout_s" in options:
                arguments["execution_timeout"] = timedelta(seconds=options["timeout_s"])
            if operator == "bash":
                BashOperator(bash_command=code + "\\n", **arguments)
            else:
                PythonOperator(python_callable=run_script, op_args=[str(HOME / f"{name}.py")], **arguments)
"""

SUPPORT_FILES = {
    # Sends SIGKILL as the kernel's OOM killer does. A memory cgroup would need privileges.
    "memory_limit.py": """
        import os, signal

        def allocate_until_killed(max_bytes=100_000_000):
            blocks = []
            while sum(map(len, blocks)) < max_bytes:
                blocks.append(b"x" * 10_000_000)
            os.kill(os.getpid(), signal.SIGKILL)
    """,
    "run_spark": """
        #!/bin/bash
        cat > job.py <<END
        from pyspark.sql import SparkSession, functions
        spark = SparkSession.builder.getOrCreate()
        $1
        END
        export PATH=$SPARK_VENV/bin:$PATH SPARK_LOCAL_IP=127.0.0.1
        spark-submit --master 'local[1]' --conf spark.ui.enabled=false \\
            --driver-java-options -XX:TieredStopAtLevel=1 job.py
    """,
    "dbt_project.yml": "{name: shop, profile: shop}",
    "profiles.yml": """
        shop:
          target: default
          outputs:
            default:
              type: postgres
              host: 127.0.0.1
              port: "{{ env_var('PGPORT') | int }}"
              user: postgres
              password: "{{ env_var('PGPASSWORD') }}"
              dbname: postgres
              schema: mart
    """,
    "models/revenue.sql": "select * from raw.refunds",
    "models/orders.sql": "select * from raw.orders",
    "models/schema.yml": "models: [{name: orders, columns: [{name: amount, data_tests: [not_null]}]}]",
}


class StatusHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(int(self.path.split("/")[1]))

    def log_message(self, *_):
        pass


def install_tools(directory):
    """Returns the virtual environments of dbt and PySpark, which are installed on first use."""
    for name, package in (("dbt", "dbt-postgres"), ("spark", "pyspark")):
        if not (directory / name).exists():
            create_environment(directory / name, ("3.12", "3.13"), package)
            run_uv("pip", "install", "--python", directory / name / "bin/python", package)
    return directory / "dbt", directory / "spark"


def remove_machine_names(text, directory):
    text = re.sub(r"/[\w./-]*/lib/python(3\.\d+)", r"/usr/lib/python\1", text)
    for path, replacement in ((directory, "/opt"), (ROOT / ".cache", "/opt"), ((ROOT / ".cache").resolve(), "/opt")):
        text = text.replace(str(path), replacement)
    return re.sub(rf"(?<![\w/:-]){re.escape(socket.gethostname())}(?![\w-])", "worker-1", text)


def record_scenarios(version, scenarios, directory, api_url):
    dbt_venv, spark_venv = install_tools(ROOT / ".cache")
    support_directory, home = directory / "jobs", directory / "airflow"
    for name, text in SUPPORT_FILES.items():
        (support_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (support_directory / name).write_text(textwrap.dedent(text).lstrip())
    (support_directory / "run_spark").chmod(0o755)
    (support_directory / "dbt").symlink_to(dbt_venv / "bin/dbt")
    home.mkdir()
    rows = [(item.name, item.operator, textwrap.dedent(item.code).strip(), item.options) for item in scenarios]
    (home / "scenarios.json").write_text(json.dumps(rows))
    for name, operator, code, _ in rows:
        if operator == "python":
            (home / f"{name}.py").write_text(code)
    with Postgres.start() as warehouse:
        warehouse.run_program("psql", "-c", WAREHOUSE_SCHEMA, warehouse.get_url())
        airflow = Airflow(version, home)
        airflow.extra_env = {
            "PATH": os.pathsep.join((airflow.env["PATH"], str(support_directory))),
            "PYTHONPATH": str(support_directory),
            "PGHOST": "127.0.0.1",
            "PGPORT": str(warehouse.port),
            "PGUSER": "postgres",
            "PGPASSWORD": warehouse.password,
            "API_URL": api_url,
            "SPARK_VENV": str(spark_venv),
            "DBT_PROJECT_DIR": str(support_directory),
            "DBT_PROFILES_DIR": str(support_directory),
        }
        with airflow:
            airflow.add_dags("failures.py", DAG_FILE, "failures")
            airflow.trigger_dag("failures", "recording")
            wait_until(lambda: airflow.execute_sql("select 1 from dag_run where state = 'failed'"), timeout_s=1500)
    for name, *_ in rows:
        log = (home / f"logs/dag_id=failures/run_id=recording/task_id={name}/attempt=1.log").read_bytes().decode()
        error_file = home / f"{name}.error"
        yield {
            "name": name,
            "airflow": airflow.version,
            "log": remove_machine_names(log, directory),
            "error": remove_machine_names(error_file.read_text(), directory) if error_file.exists() else None,
        }


def main():
    with ThreadingHTTPServer(("127.0.0.1", 0), StatusHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for set_name in sys.argv[1:] or SCENARIO_SETS:
            records = []
            for version in ("2.11", "3"):
                with tempfile.TemporaryDirectory() as directory:
                    api_url = f"http://127.0.0.1:{server.server_port}"
                    records += record_scenarios(version, SCENARIO_SETS[set_name], Path(directory), api_url)
            text = "".join(f"{json.dumps(record)}\n" for record in records)
            Path(__file__).with_name(f"failures-{set_name}.ndjson.gz").write_bytes(
                gzip.compress(text.encode(), mtime=0)
            )
        server.shutdown()


if __name__ == "__main__":
    main()
