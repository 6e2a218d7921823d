import pytest

from dagwatch.domain.diagnosis import TryContext, diagnose_log

# The errors of each group share a cause, which no other group has.
GROUPS = [
    [
        'psycopg2.OperationalError: connection to server at "db" (10.0.0.4), port 5432 failed: Connection refused',
        'psql: error: connection to server at "db" (10.0.3.17), port 5432 failed: Connection refused',
        'OperationalError: could not connect to server: Connection refused\n\tIs the server running on host "db" '
        "(10.0.0.4) and accepting\n\tTCP/IP connections on port 5432?",
        "curl: (7) Failed to connect to db port 5432 after 3 ms: Couldn't connect to server",
        "org.postgresql.util.PSQLException: Connection to db:5432 refused. Check that the hostname is correct.",
        "Error: connect ECONNREFUSED db:5432",
        "dial tcp db:5432: connect: connection refused",
        "ssh: connect to host db port 5432: Connection refused",
    ],
    ['OperationalError: connection to server at "db", port 5433 failed: Connection refused'],
    ['OperationalError: connection to server at "db-2", port 5432 failed: Connection refused'],
    ["Error: connect ECONNREFUSED 10.0.0.1:80", "URLError: http://10.0.0.1/a: Connection refused"],
    ["Error: connect ECONNREFUSED 10.0.0.2:80"],
    ["OperationalError: (2003, \"Can't connect to MySQL server on 'shop' ([Errno 111] Connection refused)\")"],
    [
        'psql: error: could not translate host name "crm.internal" to address: Name or service not known',
        "curl: (6) Could not resolve host: crm.internal",
        "Error: getaddrinfo ENOTFOUND crm.internal",
        "java.net.UnknownHostException: crm.internal",
    ],
    [
        'OperationalError: connection to server at "warehouse" (10.0.0.4) failed at 03:00:01',
        'OperationalError: connection to server at "warehouse" (10.0.0.9) failed at 04:10:00',
    ],
    [
        'UndefinedTable: relation "raw.orders" does not exist\nLINE 1: select * from raw.orders',
        'ProgrammingError: (psycopg2.errors.UndefinedTable) relation "raw.orders" does not exist',
        "AnalysisException: [TABLE_OR_VIEW_NOT_FOUND] The table or view `raw`.`orders` cannot be found.",
        "ProgrammingError: SQL compilation error:\nObject 'RAW.ORDERS' does not exist or not authorized.",
        "ProgrammingError: (1146, \"Table 'raw.orders' doesn't exist\")",
    ],
    ['UndefinedTable: relation "raw.orders_2" does not exist'],
    ['UndefinedTable: relation "raw.orders_3" does not exist'],
    [
        'UniqueViolation: duplicate key value violates unique constraint "orders_pkey"\nDETAIL:  Key (id)=(1) exists.',
        'ERROR:  duplicate key value violates unique constraint "orders_pkey"',
        "IntegrityError: (psycopg2.errors.UniqueViolation) "
        'duplicate key value violates unique constraint "orders_pkey"',
    ],
    [
        "ProgrammingError: Query 01b2c3d4-0001-4a5b-8000-0123456789ab cancelled at 2026-03-01T02:00:11.5Z",
        "ProgrammingError: Query abcdefab-cdef-abcd-efab-cdefabcdefab cancelled at 2026-11-30 23:59:59+01:00",
    ],
    ["HTTPError: 503 from billing (request a9F3kQ72x)", "HTTPError: 502 from billing (request 7b1c0de)"],
    ["Quota exceeded until Mon, 02 Mar 2026 10:00", "Quota exceeded until Tue, 1 Dec 2026 9:15"],
    ["OSError: No space left on device: '/tmp/tmpabc_x/a'", "OSError: No space left on device: '/tmp/tmpqq/b'"],
    ["ConnectionError: <Pool at 0x7fab3c> refused", "ConnectionError: <Pool at 0xdeadbeef> refused"],
    ["Ошибка: база недоступна, попытка 1", "Ошибка: база недоступна, попытка 22"],
    [
        'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n\nDuring handling:\n'
        'Traceback (most recent call last):\n  File "a.py", line 3\nOSError: disk is full\n[SQL: select 1]',
        "OSError: disk is full",
    ],
    ['UndefinedTable: relation "sales.quota" does not exist', "AnalysisException: Table sales.quota not found"],
    ['OperationalError: connection to server at "db", port 5432 failed: FATAL:  database "crm" does not exist'],
    ["could not connect to warehouse-db"],
    ["could not connect to billing-db"],
    ["ModuleNotFoundError: No module named 'pandas'"],
    ["AirflowNotFoundException: The conn_id `crm` isn't defined"],
    ["AirflowNotFoundException: The conn_id `erp` isn't defined"],
    ["KeyError: 'Variable region does not exist'"],
]


def test_errors_share_a_fingerprint_exactly_when_they_share_a_cause():
    context = TryContext(hostname="worker-1")
    fingerprints = [
        {diagnose_log(None, error=error, context=context).fingerprint for error in group} for group in GROUPS
    ]
    assert [
        group for group, values in zip(GROUPS, fingerprints, strict=True) if len(values) > 1 or None in values
    ] == []
    assert len(set().union(*fingerprints)) == len(GROUPS)


@pytest.mark.parametrize(
    "error",
    [
        "command failed with exit code 1",
        "AirflowException: Bash command failed. The command returned a non-zero exit code 1.",
        "CalledProcessError: Command '['./run.sh']' returned non-zero exit status 2.",
        "airflow.exceptions.AirflowException: Pod load-x7k2p returned a failure.",
        "Task received SIGTERM signal",
        "Task exited with return code -9",
        "AirflowTaskTimeout: Timeout, PID: 412",
        "AirflowSensorTimeout: Sensor has timed out; run duration of 61.2 seconds exceeds the specified timeout of 60.",
        "Executor LocalExecutor(parallelism=32) reported that the task instance finished with state failed",
        "Task load failed with exit code 1",
        "Failed to execute job 12 for task load (Bash command failed. The command returned a non-zero exit code 1.; 7)",
        "RuntimeError: Task failed",
        "AssertionError",
        "KeyError: 'id'",
        "TypeError: 'NoneType' object is not subscriptable",
        "ValueError: not enough values to unpack (expected 2, got 1)",
        "JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
        "Exception: No data found",
        "AirflowFailException: Row count 0 is below the minimum of 1000",
        "ConnectionTimeout: connection timeout expired",
        "PodLaunchFailedException: Pod took too long to start. More than 120s. Check the pod events in kubernetes.",
        "AirflowFailException: Data quality check failed",
        "java.lang.OutOfMemoryError: Java heap space",
        "ConnectionRefusedError: [Errno 111] Connection refused",
        "curl: (22) The requested URL returned error: 503",
        "HTTPError: HTTP Error 500: Internal Server Error",
        "ClientError: An error occurred (AccessDenied) when calling the GetObject operation: Access Denied",
        "ClientError: An error occurred (InternalError) when calling the GetObject operation: Try again",
        'UndefinedColumn: column "id" does not exist',
        "FileNotFoundError: [Errno 2] No such file or directory: 'data.csv'",
        "PermissionError: [Errno 13] Permission denied: 'data.csv'",
        "InFailedSqlTransaction: current transaction is aborted, commands ignored until end of transaction block",
        "RuntimeError: dictionary changed size during iteration",
        "java.util.NoSuchElementException: None.get",
    ],
)
def test_an_error_that_unrelated_tasks_can_have_has_only_a_signature(error):
    diagnosis = diagnose_log(None, error=error, context=TryContext("orders", "load"))
    assert diagnosis.fingerprint is None
    assert diagnosis.signature


@pytest.mark.parametrize(
    ("template", "is_shared"),
    [
        ("db refused {dag_id}.{task_id}", True),
        ("could not connect to server", True),
        ('relation "{task_id}" does not exist', False),
        ("LockError: another session locks {task_id}", False),
    ],
)
def test_the_ids_of_a_try_are_ignored_only_where_they_are_used_as_ids(template, is_shared):
    fingerprints = {
        diagnose_log(None, error=template.format(**ids), context=TryContext(**ids)).fingerprint
        for ids in ({"dag_id": "orders", "task_id": "connect"}, {"dag_id": "users", "task_id": "copy"})
    }
    assert None not in fingerprints
    assert (len(fingerprints) == 1) == is_shared


@pytest.mark.parametrize(
    ("template", "first_value", "second_value", "is_same_failure"),
    [
        ("KeyError: '{}'", "price", "country", False),
        ("ValueError: {} rows are late", "3", "1,204", True),
        ("ValueError: no rows for {}", "2027-01-05", "2027-02-11", True),
        ("ValueError: no rows in events_{}", "20270105", "20270211", True),
        ("FileNotFoundError: No such file or directory: '/data/{}/a.csv'", "2027-01-05", "2027-01-06", True),
        ("FileNotFoundError: No such file or directory: '/tmp/{}/a.csv'", "tmpab_c", "tmpxyz", True),
        ("AirflowException: Pod load-{} returned a failure.", "abcdefgh", "k3x9q2ab", True),
        ("AirflowException: Bash command failed. The command returned a non-zero exit code {}.", "1", "2", False),
        ("AirflowTaskTimeout: Timeout, PID: {}", "7", "41200", True),
        ("Task exited with return code {}", "-9", "-15", False),
        ("1 of 1 FAIL {} unique_id", "1", "40", True),
        ("1 of 1 FAIL 1 {}", "unique_id", "not_null_id", False),
        ("curl: (22) The requested URL returned error: {}", "404", "503", False),
        ("Error: connect ECONNREFUSED 10.0.0.{}:80", "1", "2", False),
        (
            "HTTPError: {} for url: https://crm/a",
            "401 Client Error: Unauthorized",
            "403 Client Error: Forbidden",
            False,
        ),
    ],
)
def test_a_signature_is_equal_only_for_the_same_failure(template, first_value, second_value, is_same_failure):
    first, second = (diagnose_log(None, error=template.format(value)) for value in (first_value, second_value))
    assert (first.signature == second.signature) == is_same_failure
