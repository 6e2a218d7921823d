import pendulum

try:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG
except ImportError:
    from airflow import DAG
    from airflow.operators.bash import BashOperator

# Far more output follows the error than a stored tail has room for.
QUERY = "{{ dag_run.conf.psql }} -h 127.0.0.1 -p {{ dag_run.conf.port }} -c 'select 1' || { %s exit 2; }"
CLEANUP = "seq -f 'Removed the partition %g of the staging table' 500;"
# The successful run also prints the connection error, which outranks the failure's own line.
EXPORT = (
    "printf '%s\\n' {{ dag_run.conf.output }}; printf 'ERROR: could not %s to metrics:8125\\n' connect; "
    "exit {{ dag_run.conf.exit_code }}"
)

for name, command in {"orders": QUERY % "", "users": QUERY % CLEANUP, "export": EXPORT}.items():
    with DAG(f"diagnosis_{name}", start_date=pendulum.datetime(2024, 1, 1), schedule=None) as dag:
        BashOperator(task_id=name, bash_command=command)
    globals()[dag.dag_id] = dag
