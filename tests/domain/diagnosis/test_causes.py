import random
import runpy

import pytest

from dagwatch.domain.diagnosis import (
    Diagnosis,
    TryContext,
    compute_baseline_digests,
    cut_log_tail,
    diagnose_log,
    extract_log_error,
)
from dagwatch.domain.diagnosis.log_lines import format_log
from harness.install import ROOT
from tests.domain.diagnosis.log_builders import (
    BASH_WRAPPER,
    build_json_record,
    build_log,
    build_text_record,
    build_traceback,
)

# The plugin is installed only in Airflow's environments.
cut_plugin_log_tail = runpy.run_path(str(ROOT / "plugin/src/dagwatch_airflow/log_tail.py"))["cut_log_tail"]

CHILD_TRACEBACK = build_traceback("KeyError: 'unit_price'")
POD_WRAPPER = "AirflowException: Pod load-k3x9q2ab returned a failure.\nremote_pod: {'api_version': 'v1',\n"
ZOMBIE = "Detected zombie job: {'full_filepath': '/d.py', 'msg': \"{'DAG Id': 'a', 'Hostname': 'worker-3'}\"}"
WRAPPERS = [
    BASH_WRAPPER,
    "AirflowException: SSH operator error: exit status = 1",
    "DockerContainerFailedException: Docker container failed: {'StatusCode': 1, 'Error': None}",
    POD_WRAPPER + " 'spec': {'tolerations': [{'key': 'node.kubernetes.io/unreachable'}], 'timeout_seconds': 1},\n"
    " 'status': {'message': 'containers with unready status: [base]', 'reason': 'Error', 'phase': 'Failed'}}",
    "subprocess.CalledProcessError: Command '['/tmp/venv1/bin/python', 'timeout.py']' returned non-zero exit status 1.",
    "AirflowException: Process returned non-zero exit status 1.\n'unit_price'",
    "AirflowException: Cannot execute: spark-submit --master yarn --conf spark.network.timeout=9. Error code is: 1.",
    "AirflowException: load failed with terminal state: {'life_cycle_state': 'INTERNAL_ERROR', 'result_state': "
    "'FAILED', 'state_message': ''} and with the error Workload failed, see run output for details",
    "AirflowException: This task is not in success state {'lastStatus': 'STOPPED', 'containers': [{'exitCode': 1}]}",
    "AirflowException: Exiting Job jr_9f8e7d6c5b4a Run State: FAILED",
    "AirflowException: dbt command failed. The command returned a non-zero exit code 2.",
    "TaskDeferralError: Trigger failure",
    "RuntimeError: Nomad allocation 8f3a11c2 of nightly-export ended in state FAILED",
    "acme.RunnerError: Remote step 'transform' did not succeed (rc=3)",
    "AirflowException: Flink job orders-stream finished with status ERROR, see the cluster logs for details",
    "SlurmJobError: sbatch 4412 exited with code 2",
    "AirflowException: Workflow ingest-x7k2p failed: child 'ingest-x7k2p-1' failed",
]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_error_of_the_child_process_is_the_cause(wrapper, version):
    diagnosis = diagnose_log(build_log(f"Starting\n{CHILD_TRACEBACK}\nCleaning up", wrapper, version))
    assert (diagnosis.cause, diagnosis.cause_line, diagnosis.category) == ("KeyError: 'unit_price'", 5, "code")
    assert {2, 5} <= set(diagnosis.excerpt_lines)


@pytest.mark.parametrize("wrapper", [wrapper for wrapper in WRAPPERS if "unit_price" not in wrapper])
def test_a_wrapper_without_an_error_in_the_output_is_not_explained(wrapper):
    for diagnosis in (diagnose_log(build_log("Loaded 5 rows\n0 errors", wrapper)), diagnose_log(None, error=wrapper)):
        assert (diagnosis.category, diagnosis.fingerprint) == ("unknown", None)
        assert wrapper.partition(": ")[2][:15] in diagnosis.cause
        assert diagnosis.signature and diagnosis.is_wrapper


@pytest.mark.parametrize(
    "prefix",
    [
        "[base] ",
        "[base] 2027-01-05T03:00:01.123456789Z ",
        "[2027-01-05 03:00:01,123] ",
        "\x1b[0m03:00:01  ",
        "\t",
        "2027-01-05T03:00:01.1Z stderr F ",
        "loader_1  | ",
        "[2027-01-05 03:00:01,123] {job.py:3} INFO - ",
    ],
)
def test_prefixes_are_removed(prefix):
    output = "\n".join(f"{prefix}\x1b[31m{line}\x1b[0m" for line in CHILD_TRACEBACK.splitlines())
    assert diagnose_log(build_log(output)).cause == "KeyError: 'unit_price'"


@pytest.mark.parametrize(
    ("exception", "expected_text", "expected_category"),
    [
        (
            "snowflake.connector.errors.ProgrammingError: 000904 (42000): 01b2c3d4-0000-1a2b-0000-00000000a059: "
            "SQL compilation error: error line 1 at position 7\ninvalid identifier 'PRICE'",
            "ProgrammingError: SQL compilation error: error line 1 at position 7 invalid identifier 'PRICE'",
            "missing_object",
        ),
        (
            "DatabricksApiError: load failed with terminal state: {'result_state': 'FAILED', 'state_message': 'Task "
            "load failed with message: Workload failed, see run output for details.'} and with the errors "
            "[{'task_key': 'load', 'run_id': 7, 'error': \"KeyError: 'unit_price'\"}]",
            "KeyError: 'unit_price'",
            "code",
        ),
        (
            "AirflowException: This task is not in success state - last 10 logs from Cloudwatch:\n"
            '[2027-01-05 03:00:01,123] Starting\n[2027-01-05 03:00:01,123] FATAL: role "etl" does not exist',
            'role "etl" does not exist',
            "missing_object",
        ),
        (
            "AirflowException: This task is not in success state {'containers': [{'exitCode': 137, "
            "'reason': 'OutOfMemoryError: Container killed due to memory usage'}]}",
            "ran out of memory",
            "resource",
        ),
        (
            "AirflowException: Error in glue job: {'status': 'error', 'message': 'Access Denied on s3://lake/raw'}",
            "Access Denied on s3://lake/raw",
            "authentication",
        ),
        (
            POD_WRAPPER + " 'status': {'message': 'The node was low on resource: ephemeral-storage. ',\n"
            " 'reason': 'Evicted'}}",
            "evicted: The node was low on resource: ephemeral-storage",
            "resource",
        ),
        (
            POD_WRAPPER + " 'state': {'terminated': {'exit_code': 137,\n 'reason': 'OOMKilled'}}}",
            "OOMKilled",
            "resource",
        ),
        (
            "CosmosDbtRunError: dbt invocation completed with errors: unique_orders_id: Got 3 results, configured to "
            "fail if != 0",
            "dbt test unique_orders_id failed: 3 failing rows",
            "data",
        ),
        (
            "CosmosDbtRunError: dbt invocation completed with errors: revenue: Database Error in model revenue "
            '(models/revenue.sql)\n  column "price" does not exist\n  LINE 3: select price',
            'dbt model revenue failed with error: column "price" does not exist',
            "missing_object",
        ),
        (
            "AirflowException: Test failed.\nQuery:\nSELECT\n" + "  a,\n" * 20 + "FROM mart.orders\nResults:\n(0,)",
            "FROM mart.orders Results: (0,)",
            "data",
        ),
        (
            "AirflowException: Test failed.\nResults:\n[(3,)]\nThe following tests have failed:\nColumn: id\n"
            "\tCheck: null_check,\n\tCheck Values: {'equal_to': 0, 'result': 3, 'success': False}",
            "Column: id Check: null_check",
            "data",
        ),
        (
            "py4j.protocol.Py4JJavaError: An error occurred while calling o54.save.\n"
            ": org.apache.spark.SparkException: Job aborted.\n\tat org.a.B.run(B.scala:1)\n"
            "Caused by: java.lang.OutOfMemoryError: Java heap space\n\tat org.a.C.run(C.scala:1)\n\t... 9 more",
            "OutOfMemoryError: Java heap space",
            "resource",
        ),
        (
            "ValidationError: 1 validation error for Order\namount\n  Input should be a valid integer",
            "Order amount Input should be a valid integer",
            "data",
        ),
        (f"ApiError: Request {{{'"a": 1, ' * 200}}} was rejected: quota exceeded", "quota exceeded", "resource"),
        ("AirflowTaskTimeout: Timeout, PID: 412", "AirflowTaskTimeout", "timeout"),
        ("AirflowSensorTimeout: Sensor has timed out; run duration of 61 seconds", "Sensor has timed out", "timeout"),
        ("ValueError: The ledger is unbalanced", "ValueError: The ledger is unbalanced", "unknown"),
        ("OSError: login failed for postgres://etl:hunter2@db/x", "postgres://etl:***@db/x", "authentication"),
    ],
)
def test_an_exception_is_diagnosed_alike_by_every_route(exception, expected_text, expected_category):
    diagnoses = [
        diagnose_log(build_log("Starting", exception, version=2)),
        diagnose_log(build_log("Starting", exception, version=3)),
        diagnose_log(None, error=exception),
        diagnose_log(None, error=build_traceback(exception)),
        diagnose_log(build_text_record("Starting"), error=exception),
    ]
    for diagnosis in diagnoses:
        assert expected_text in diagnosis.cause
        assert len(diagnosis.cause) <= 300
        assert diagnosis.category == expected_category
    assert len({(diagnosis.fingerprint, diagnosis.signature) for diagnosis in diagnoses}) == 1


@pytest.mark.parametrize(
    ("inner", "separator", "outer", "expected_cause"),
    [
        ("OSError: disk is full", "from", "RuntimeError: No report for EMEA", "OSError: disk is full"),
        ("KeyError: 'id'", "during", "AirflowException: The job failed", "KeyError: 'id'"),
        ("KeyError: 1", "during", "ValueError: Unsupported region", "ValueError: Unsupported region"),
        ("OSError: refused", "from", "ConnectionError: db:5432 refused", "ConnectionError: db:5432 refused"),
    ],
)
def test_chained_exceptions_are_followed(inner, separator, outer, expected_cause):
    separator = {
        "from": "The above exception was the direct cause of the following exception:",
        "during": "During handling of the above exception, another exception occurred:",
    }[separator]
    chain = f"{inner}\n\n{separator}\n\n{build_traceback(outer)}"
    assert diagnose_log(build_log("", chain)).cause == expected_cause
    assert diagnose_log(build_log(build_traceback(chain))).cause == expected_cause


@pytest.mark.parametrize(
    ("ending", "expected_cause"),
    [
        (build_text_record("Task exited with return code -9"), "SIGKILL (exit code -9)"),
        (build_text_record("Task exited with return code Negsignal.SIGKILL"), "SIGKILL (exit code -9)"),
        (build_json_record("Process terminated by signal.", "ERROR", signal_name="SIGTERM"), "SIGTERM"),
        (build_log("run.sh: line 3: 71 Killed python a.py", BASH_WRAPPER.replace("1.", "137.")), "SIGKILL"),
        (build_text_record(ZOMBIE, "ERROR"), "Worker worker-3 was lost"),
        (
            build_text_record("State of this instance has been externally set to failed. Terminating instance.")
            + build_log("", "AirflowTaskTerminated: Task received SIGTERM signal"),
            "externally set to failed",
        ),
        (build_log("", "ValueError: The ledger is unbalanced"), "unbalanced"),
        (build_log("Loaded 5 rows\nError: the export has no header\nCleaning up"), "the export has no header"),
    ],
)
@pytest.mark.parametrize("level", ["WARNING", "ERROR"])
def test_a_handled_traceback_is_not_the_cause(ending, expected_cause, level):
    handled = build_text_record(f"Cache lookup\n{build_traceback('ConnectionError: cache:6379 refused')}", level)
    log = handled + build_text_record("Loaded 9 rows") + ending
    assert expected_cause in diagnose_log(log).cause
    # Release 0.1.0 stored the handled exception as the try's error.
    for error in (extract_log_error(log), "ConnectionError: cache:6379 refused"):
        assert diagnose_log(log, error=error) == diagnose_log(log)


def test_a_traceback_that_the_child_process_survived_is_not_the_cause():
    output = (
        f"{build_traceback('ConnectionError: cache:6379 refused')}\nLoaded 9 rows\nERROR: checksum mismatch in a.csv"
    )
    assert diagnose_log(build_log(output)).cause == "ERROR: checksum mismatch in a.csv"


def test_a_clear_error_directly_before_an_exception_in_unknown_wording_is_the_cause():
    exception, error = "LauncherError: Giving the export back to the queue", 'ERROR: relation "raw.a" does not exist'
    assert diagnose_log(build_log(error, exception)).cause == error
    assert diagnose_log(build_log(f"{error}\nLoaded 9 rows", exception)).cause == exception


def test_an_error_in_a_callback_is_not_the_cause():
    callback = build_text_record(f"Error in callback\n{build_traceback('OSError: slack:443 refused')}", "ERROR")
    assert diagnose_log(build_log(CHILD_TRACEBACK) + callback).cause == "KeyError: 'unit_price'"


def test_an_event_explains_why_a_pod_did_not_start():
    event = 'Pod Event: Failed - Failed to pull image "acme/etl:9": manifest unknown'
    assert diagnose_log(build_log(event, "PodLaunchFailedException: Pod took too long to start.")).cause == event


def test_the_exception_of_a_trigger_is_the_cause():
    trigger = build_text_record(f"Trigger failed:\n{CHILD_TRACEBACK}", "ERROR")
    assert diagnose_log(trigger + build_log("", "TaskDeferralError: Trigger failure")).cause == "KeyError: 'unit_price'"


def test_lines_of_the_baseline_are_not_the_cause():
    noise = "ERROR: could not connect to metrics:8125 after {} ms: Connection refused"
    log = build_log(f"The export is missing 3 partitions\n{noise.format(12)}")
    assert "metrics" in diagnose_log(log).cause
    context = TryContext(baseline_digests=frozenset(compute_baseline_digests(build_json_record(noise.format(340)))))
    assert diagnose_log(log, context=context).cause == "The export is missing 3 partitions"


def test_all_failed_dbt_nodes_are_counted():
    output = "1 of 2 FAIL 1 unique_id ..... [FAIL 1 in 0.1s]\n2 of 2 FAIL 40 not_null_id ..... [FAIL 40 in 0.1s]"
    assert diagnose_log(build_log(output)).cause == "dbt test unique_id failed: 1 failing row (and 1 more failed)"


def test_a_lost_worker_is_named_from_the_context():
    error = "Detected a task instance without a heartbeat: <TaskInstance: a.b run [running]>"
    diagnosis = diagnose_log(None, error=error, context=TryContext(hostname="worker-3"))
    assert diagnosis.cause == "Worker worker-3 was lost: its heartbeat stopped"
    assert diagnosis.fingerprint == diagnose_log(build_text_record(ZOMBIE, "ERROR")).fingerprint is not None
    assert diagnosis.fingerprint != diagnose_log(None, error=error, context=TryContext(hostname="worker-4")).fingerprint
    assert diagnose_log(None, error=error).fingerprint is None


def test_an_import_error_is_diagnosed():
    error = (
        'Traceback (most recent call last):\n  File "/d.py", line 3\n    def f(\n         ^\nSyntaxError: bad syntax'
    )
    assert diagnose_log(None, error=error).cause == "SyntaxError: bad syntax"


@pytest.mark.parametrize(
    "log",
    [
        None,
        "",
        build_text_record("Loaded 5 rows"),
        build_text_record(CHILD_TRACEBACK, "ERROR") + build_text_record("Marking task as SUCCESS."),
        build_text_record("Sending heartbeat timeout: 30"),
    ],
)
def test_a_log_without_a_failure_has_no_cause(log):
    assert diagnose_log(log) == Diagnosis()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("output", "exception"),
    [
        (CHILD_TRACEBACK + "\nCleaning up" * 3000, BASH_WRAPPER),
        (CHILD_TRACEBACK, POD_WRAPPER + " 'name': 'value',\n" * 3000),
        ("Loaded 5 rows\n" * 3000, "KeyError: 'unit_price'"),
        ("", "KeyError: 'unit_price' " + "long text " * 9000),
        ("", POD_WRAPPER + " 'reason': 'OOMKilled',\n" + " 'name': 'value',\n" * 3000),
        ("Failure in test unique_id (a.yml)\n  Got 2 results, configured to fail" + "\nUploading" * 3000, BASH_WRAPPER),
    ],
    ids=["clean-up", "pod", "progress", "long line", "pod status", "dbt"],
)
def test_a_stored_tail_keeps_the_cause(output, exception, version):
    log = build_log(output, exception, version)
    tail = cut_log_tail(log, 4000)
    assert len(tail) <= 4000
    assert diagnose_log(tail).cause[:80] == diagnose_log(log).cause[:80]
    assert cut_log_tail(tail, 4000) == tail
    plugin_tail = cut_plugin_log_tail(format_log(log), 16_000)
    assert len(plugin_tail) <= 32_000
    assert diagnose_log(plugin_tail).cause[:80] == diagnose_log(log).cause[:80]


def test_results_are_within_bounds_for_shuffled_and_truncated_logs():
    rng = random.Random(1)
    lines = [
        line for wrapper in WRAPPERS for line in build_log(CHILD_TRACEBACK, wrapper, rng.choice([2, 3])).split("\n")
    ]
    lines += [
        '{"event": 1, "timestamp": 1, "error_detail": [1, {"frames": 2}]}',
        "\ud800",
        "{\ud800",
        "Caused by: ",
        ":",
    ]
    for _ in range(300):
        sample = [line[: rng.choice([None, None, rng.randrange(80)])] for line in rng.sample(lines, rng.randrange(30))]
        log, max_chars = "\n".join(sample), rng.randrange(2000)
        diagnosis = diagnose_log(log, error=rng.choice([None, *lines]))
        assert (diagnosis.cause is None) == (diagnosis.signature is None)
        assert diagnosis.cause != ""
        assert len(diagnosis.excerpt_lines) <= 12
        assert all(1 <= number <= len(sample) for number in diagnosis.excerpt_lines)
        assert diagnosis.cause_line is None or diagnosis.cause_line in diagnosis.excerpt_lines
        assert len(cut_log_tail(log, max_chars)) <= max_chars
