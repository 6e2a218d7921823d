"""Tasks that really fail, for `record_failures`. A language model wrote the expected causes, categories and groups."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scenario:
    name: str
    # "bash" runs `code` in a BashOperator, and "python" in a PythonOperator.
    operator: str
    code: str
    # Each of these occurs in the cause.
    expected_texts: tuple[str, ...]
    category: str
    # Scenarios with the same group share a cause. All others are unrelated.
    group: str | None = None
    options: dict[str, int] = field(default_factory=dict)
    # False if Airflow 2 does not log the cause: it does not capture the standard error of a task's subprocess.
    is_logged_by_airflow_2: bool = True


# Nothing listens on ports 59001 to 59004. $API_URL/N responds with HTTP status N.
FIRST_SCENARIOS = [
    Scenario(
        "psql_refused",
        "bash",
        "psql -h 127.0.0.1 -p 59001 -c 'select 1'",
        ("59001", "refused"),
        "connection",
        "port_59001",
    ),
    Scenario("curl_refused", "bash", "curl -f http://127.0.0.1:59001/export", ("59001",), "connection", "port_59001"),
    Scenario(
        "psycopg_refused",
        "python",
        "import psycopg2\npsycopg2.connect(host='127.0.0.1', port=59001)",
        ("59001", "refused"),
        "connection",
        "port_59001",
    ),
    Scenario(
        "requests_refused",
        "python",
        "import requests\nrequests.get('http://127.0.0.1:59002/rates')",
        ("59002", "refused"),
        "connection",
        "port_59002",
    ),
    Scenario(
        "node_refused",
        "bash",
        """node -e 'fetch("http://127.0.0.1:59002/users").then(console.log)'""",
        ("ECONNREFUSED", "59002"),
        "connection",
        "port_59002",
    ),
    Scenario(
        "psql_missing_table",
        "bash",
        "psql -c 'select 1' -c 'select * from raw.refunds'",
        ("raw.refunds",),
        "missing_object",
        "refunds",
    ),
    Scenario(
        "dbt_missing_table", "bash", "dbt run --select revenue", ("revenue", "raw.refunds"), "missing_object", "refunds"
    ),
    Scenario("dbt_not_null", "bash", "dbt build --select orders", ("not_null_orders_amount", "2"), "data"),
    Scenario(
        "psql_password",
        "bash",
        "PGPASSWORD=$RANDOM psql -U reporter -c 'select 1'",
        ("password authentication failed", "reporter"),
        "authentication",
    ),
    Scenario("python_key_error", "python", "print({'name': 'a'}['id'])", ("KeyError: 'id'",), "code"),
    Scenario(
        "script_key_error", "bash", """python -c 'print("Read 12 users"); {}["id"]'""", ("KeyError: 'id'",), "code"
    ),
    Scenario(
        "python_chained",
        "python",
        """
        try:
            open('/srv/exports/customers.csv')
        except OSError as error:
            raise RuntimeError('The import step failed') from error
        """,
        ("/srv/exports/customers.csv",),
        "missing_object",
    ),
    Scenario(
        "node_type_error",
        "bash",
        "node -e 'const order = {}; console.log(order.customer.id)'",
        ("TypeError", "reading 'id'"),
        "code",
    ),
    Scenario(
        "node_heap",
        "bash",
        "node --max-old-space-size=32 -e 'const rows = []; for (;;) rows.push({id: rows.length})'; exit $?",
        ("out of memory",),
        "resource",
    ),
    Scenario(
        "java_caused_by",
        "bash",
        """
        cat > Load.java <<'END'
        public class Load {
            public static void main(String[] arguments) {
                try { Integer.parseInt("12,5"); }
                catch (Exception error) { throw new IllegalStateException("Batch 7 could not be processed", error); }
            }
        }
        END
        java Load.java
        """,
        ("NumberFormatException", "12,5"),
        "data",
    ),
    Scenario(
        "spark_missing_table",
        "bash",
        """run_spark 'spark.sql("select * from lake.clicks").show()'""",
        ("clicks", "cannot be found"),
        "missing_object",
    ),
    Scenario(
        "python_killed",
        "python",
        """
        import logging
        try:
            raise ConnectionError('cache is not reachable')
        except ConnectionError:
            logging.warning('Continuing without the cache', exc_info=True)
        from memory_limit import allocate_until_killed
        allocate_until_killed()
        """,
        ("SIGKILL",),
        "resource",
    ),
    Scenario(
        "bash_timeout",
        "bash",
        "echo 'Waiting for the export'; sleep 120",
        ("Timeout",),
        "timeout",
        options={"timeout_s": 3},
    ),
    Scenario(
        "missing_command", "bash", "echo 'Uploading 3 files'; s5cmd cp a b", ("s5cmd", "not found"), "missing_object"
    ),
    Scenario(
        "requests_unauthorized",
        "python",
        "import os, requests\nrequests.get(os.environ['API_URL'] + '/401').raise_for_status()",
        ("401",),
        "authentication",
    ),
]

# These were recorded after the rules were written, to measure them on failures that they had not seen.
SECOND_SCENARIOS = [
    Scenario(
        "java_refused",
        "bash",
        """
        cat > Ping.java <<'END'
        public class Ping {
            public static void main(String[] arguments) throws Exception {
                try { new java.net.Socket("127.0.0.1", 59003); }
                catch (java.io.IOException error) { throw new RuntimeException("Cannot reach 127.0.0.1:59003", error); }
            }
        }
        END
        java Ping.java
        """,
        ("59003",),
        "connection",
        "port_59003",
    ),
    Scenario(
        "sqlalchemy_refused",
        "python",
        "import sqlalchemy\nsqlalchemy.create_engine('postgresql+psycopg2://127.0.0.1:59003/x').connect()",
        ("59003", "refused"),
        "connection",
        "port_59003",
    ),
    Scenario(
        "dbt_refused", "bash", "PGPORT=59003 dbt run --select orders", ("59003", "refused"), "connection", "port_59003"
    ),
    Scenario(
        "urllib_refused",
        "python",
        "import urllib.request\nurllib.request.urlopen('http://127.0.0.1:59004/')",
        ("refused",),
        "connection",
    ),
    Scenario(
        "psql_duplicate_key",
        "bash",
        "psql -c 'insert into raw.orders values (1, 5)'",
        ("orders_pkey",),
        "data",
        "orders_pkey",
    ),
    Scenario(
        "psycopg_duplicate_key",
        "python",
        "import psycopg2\npsycopg2.connect('').cursor().execute('insert into raw.orders values (2, 5)')",
        ("orders_pkey",),
        "data",
        "orders_pkey",
    ),
    Scenario(
        "psql_script_syntax",
        "bash",
        """
        printf 'drop table if exists old_orders;\\nselect id form raw.orders;\\n' > report.sql
        psql -v ON_ERROR_STOP=1 -f report.sql || { echo 'The report step failed, see above'; exit 3; }
        """,
        ("syntax error",),
        "code",
    ),
    Scenario(
        "psql_privilege",
        "bash",
        "PGPASSWORD=reporter psql -U reporter -d postgres -c 'select * from raw.orders'",
        ("permission denied for schema raw",),
        "authentication",
    ),
    Scenario(
        "psql_statement_timeout",
        "bash",
        "psql -c 'set statement_timeout = 50' -c 'select pg_sleep(5)'",
        ("statement timeout",),
        "timeout",
    ),
    Scenario("curl_unavailable", "bash", "curl --fail --retry 1 $API_URL/503", ("503",), "connection"),
    Scenario(
        "subprocess_missing_module",
        "python",
        """
        import subprocess, sys
        subprocess.run([sys.executable, '-c', 'import forecasting'], check=True)
        """,
        ("ModuleNotFoundError", "forecasting"),
        "missing_object",
        is_logged_by_airflow_2=False,
    ),
    Scenario(
        "unknown_wrapper",
        "python",
        """
        import subprocess
        result = subprocess.run(['psql', '-c', 'select * from raw.returns'], capture_output=True, text=True)
        print(result.stderr)
        class LauncherError(Exception): pass
        raise LauncherError(f'Unit returns-export ended abnormally (result {result.returncode})')
        """,
        ("raw.returns",),
        "missing_object",
    ),
    Scenario(
        "handled_then_fatal",
        "bash",
        """
        python -u - <<'END'
        import csv, logging
        try:
            open('/srv/cache/rates.json')
        except OSError:
            logging.exception('Cannot read the cache')
        print('Fetched 31 rates')
        float('n/a')
        END
        """,
        ("could not convert", "n/a"),
        "data",
    ),
    Scenario(
        "node_missing_module", "bash", """node -e 'require("left-padding")'""", ("left-padding",), "missing_object"
    ),
    Scenario(
        "node_json", "bash", """node -e 'Promise.resolve("<html>").then(JSON.parse)'""", ("not valid JSON",), "data"
    ),
    Scenario(
        "java_killed",
        "bash",
        """
        cat > Grow.java <<'END'
        public class Grow {
            public static void main(String[] arguments) {
                var blocks = new java.util.ArrayList<byte[]>();
                while (true) blocks.add(new byte[1000000]);
            }
        }
        END
        java -Xmx64m -XX:OnOutOfMemoryError='kill -9 %p' Grow.java; exit $?
        """,
        ("emory",),
        "resource",
    ),
    Scenario(
        "python_address_limit",
        "bash",
        "ulimit -v 500000; python -c 'rows = bytearray(10**9)'",
        ("MemoryError",),
        "resource",
    ),
    Scenario(
        "spark_udf",
        "bash",
        """run_spark 'spark.range(3).select(functions.udf(lambda n: {}["country"])("id")).show()'""",
        ("KeyError: 'country'",),
        "code",
    ),
    Scenario(
        "spark_cast",
        "bash",
        """run_spark 'spark.range(3).selectExpr("cast(concat(id, chr(120)) as int)").show()'""",
        ("cannot be cast",),
        "data",
    ),
    Scenario(
        "dbt_compilation",
        "bash",
        """
        cp -r $DBT_PROJECT_DIR/{models,dbt_project.yml} .
        echo 'select * from {% raw %}{{ ref("customers") }}{% endraw %}' > models/churn.sql
        dbt run --project-dir . --no-partial-parse
        """,
        ("churn", "customers"),
        "missing_object",
    ),
]

SCENARIO_SETS = {"first": FIRST_SCENARIOS, "second": SECOND_SCENARIOS}
