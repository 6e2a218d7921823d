"""Failures in the wording of providers and tools that the recorded failures do not include."""

import pytest

from dagwatch.domain.diagnosis import diagnose_log
from tests.domain.diagnosis.log_builders import BASH_WRAPPER, build_log, build_traceback

POD = "airflow.exceptions.AirflowException: Pod ingest-7hq2kz9d returned a failure.\nremote_pod: {'api_version': 'v1'}"
SSH = "airflow.exceptions.AirflowException: SSH operator error: exit status = 23"
DOCKER = "DockerContainerFailedException: Docker container failed: {'StatusCode': 101}"
VIRTUALENV = (
    "subprocess.CalledProcessError: Command '['/tmp/venv8k2j/bin/python', '/tmp/venv-callx1/script.py', "
    "'/tmp/venv-callx1/script.in']' returned non-zero exit status 1."
)
SPARK = (
    "AirflowException: Cannot execute: spark-submit --master yarn --name sessions /jobs/sessions.py. Error code is: 1."
)
HANDLED = (
    build_traceback("redis.exceptions.TimeoutError: Timeout reading from cache:6379") + "\nUsing the default rates\n"
)

# By name: the task's output, its exception, a part of the expected cause, and the expected category.
FAILURES = {
    "pod_go_panic": (
        "[base] 2027/01/05 03:00:01 consuming 4 partitions\n"
        "[base] panic: runtime error: invalid memory address or nil pointer dereference\n"
        "[base] [signal SIGSEGV: segmentation violation code=0x1 addr=0x18 pc=0x6b1f2a]\n[base] \n"
        "[base] goroutine 1 [running]:\n[base] main.(*Loader).Flush(0x0)\n[base] \t/src/loader.go:88 +0x2a\n"
        "Pod ingest-7hq2kz9d has phase Running\nDeleting pod: ingest-7hq2kz9d",
        POD,
        "nil pointer dereference",
        "code",
    ),
    "pod_json_logger": (
        '[base] {"level":"info","ts":1799118001.2,"msg":"starting sync","errors":0}\n'
        '[base] {"level":"fatal","ts":1799118002.7,"caller":"cmd/main.go:41","msg":"cannot open the store",'
        '"error":"dial tcp 10.4.0.7:6379: connect: connection refused"}\nDeleting pod: ingest-7hq2kz9d',
        POD,
        "cannot open the store: dial tcp 10.4.0.7:6379",
        "connection",
    ),
    "pod_unschedulable": (
        "Pod not yet started: ingest-7hq2kz9d\n"
        "Pod Event: FailedScheduling - 0/6 nodes are available: 6 Insufficient memory. preemption: 0/6 nodes are "
        "available: 6 No preemption victims found for incoming pod.\nDeleting pod: ingest-7hq2kz9d",
        "PodLaunchFailedException: Pod took too long to start. More than 120s. Check the pod events in kubernetes.",
        "Insufficient memory",
        "resource",
    ),
    "pod_image": (
        'Pod Event: Failed - Failed to pull image "registry.corp/etl:4.2": rpc error: code = NotFound desc = failed '
        'to resolve reference "registry.corp/etl:4.2": registry.corp/etl:4.2: not found\n'
        "Pod Event: Failed - Error: ErrImagePull\nPod Event: Failed - Error: ImagePullBackOff",
        "PodLaunchFailedException: Pod took too long to start. More than 120s. Check the pod events in kubernetes.",
        "registry.corp/etl:4.2",
        "missing_object",
    ),
    "ssh_rsync": (
        "Authentication (publickey) successful!\nRunning command: rsync -a /exports/daily/ /mnt/archive/\n"
        'rsync: [sender] change_dir "/exports/daily" failed: No such file or directory (2)\n'
        "rsync error: some files/attrs were not transferred (see previous errors) (code 23) at main.c(1338)",
        SSH,
        "/exports/daily",
        "missing_object",
    ),
    "ssh_oracle": (
        "SQL*Plus: Release 19.0.0.0.0 - Production\nERROR:\nORA-01017: invalid username/password; logon denied\n"
        "SP2-0751: Unable to connect to Oracle.  Exiting SQL*Plus",
        SSH,
        "ORA-01017",
        "authentication",
    ),
    "docker_rust_panic": (
        "Starting docker container from image tiles:2\nthread 'main' panicked at src/main.rs:52:38:\n"
        'called `Result::unwrap()` on an `Err` value: Os { code: 13, kind: PermissionDenied, message: "Permission '
        'denied" }\n'
        "note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace",
        DOCKER,
        "Permission denied",
        "authentication",
    ),
    "docker_rust_panic_message": (
        "thread 'main' panicked at src/grid.rs:17:9:\nzoom level 31 has no tile matrix\n"
        "note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace",
        DOCKER,
        "zoom level 31",
        "unknown",
    ),
    "docker_rust_chain": (
        "Error: failed to load the manifest\n\nCaused by:\n    0: error sending request for url "
        "(https://tiles.corp/m)\n"
        "    1: tcp connect error: Connection refused (os error 111)",
        DOCKER,
        "Connection refused",
        "connection",
    ),
    "virtualenv_pip": (
        "Executing cmd: /tmp/venv8k2j/bin/pip install -r /tmp/venv8k2j/requirements.txt\nOutput:\n"
        "ERROR: Ignored the following versions that require a different python version: 3.1.0 Requires-Python >=3.13\n"
        "ERROR: Could not find a version that satisfies the requirement pandas==9.1 (from versions: 2.2.2, 2.2.3)\n"
        "ERROR: No matching distribution found for pandas==9.1",
        VIRTUALENV,
        "pandas==9.1",
        "missing_object",
    ),
    "virtualenv_after_handled": (
        HANDLED
        + build_traceback(
            "pyarrow.lib.ArrowInvalid: Could not convert 'n/a' with type str: tried to convert to double"
        ),
        VIRTUALENV,
        "Could not convert 'n/a'",
        "data",
    ),
    "r_package": (
        "Attaching package: 'dplyr'\nThe following objects are masked from 'package:stats':\n    filter, lag\n"
        "Error in library(forecast) : there is no package called 'forecast'\nExecution halted",
        BASH_WRAPPER,
        "no package called 'forecast'",
        "missing_object",
    ),
    "r_two_lines": (
        'Error in `[.data.frame`(sales, , c("region", "net")) : \n  undefined columns selected\n'
        "Calls: summarise_sales -> [ -> [.data.frame\nExecution halted",
        BASH_WRAPPER,
        "undefined columns selected",
        None,
    ),
    "spark_yarn_memory": (
        "27/01/05 03:00:01 WARN NativeCodeLoader: Unable to load native-hadoop library for your platform... using "
        "builtin-java classes where applicable\n"
        "27/01/05 03:04:11 ERROR YarnScheduler: Lost executor 7 on ip-10-0-3-8: Container killed by YARN for exceeding "
        "physical memory limits. 5.6 GB of 5.5 GB physical memory used.\n"
        "27/01/05 03:04:12 ERROR TaskSetManager: Task 3 in stage 2.0 failed 4 times; aborting job\n"
        "27/01/05 03:04:13 INFO SparkContext: Successfully stopped SparkContext\n"
        "27/01/05 03:04:13 INFO ShutdownHookManager: Shutdown hook called",
        SPARK,
        "exceeding physical memory",
        "resource",
    ),
    "spark_kafka": (
        'Exception in thread "main" org.apache.kafka.common.KafkaException: Failed to construct kafka consumer\n'
        "\tat org.apache.kafka.clients.consumer.KafkaConsumer.<init>(KafkaConsumer.java:830)\n"
        "Caused by: org.apache.kafka.common.config.ConfigException: No resolvable bootstrap urls given in "
        "bootstrap.servers\n"
        "\tat org.apache.kafka.clients.ClientUtils.parseAndValidateAddresses(ClientUtils.java:89)\n\t... 12 more\n"
        "27/01/05 03:04:13 INFO ShutdownHookManager: Shutdown hook called",
        SPARK,
        "No resolvable bootstrap urls",
        "connection",
    ),
    "databricks": (
        "View run status, Spark UI, and logs at https://dbc-1.cloud.databricks.com/?o=1#job/7/run/88",
        "AirflowException: score failed with terminal state: {'life_cycle_state': 'INTERNAL_ERROR', 'result_state': "
        "'FAILED', 'state_message': 'Task score failed with message: Workload failed, see run output for details.'} "
        "and with the errors [{'task_key': 'score', 'run_id': 89, 'error': '[TABLE_OR_VIEW_NOT_FOUND] The table or "
        "view `ml`.`features` cannot be found. Verify the spelling and correctness of the schema and catalog.'}]",
        "`ml`.`features`",
        "missing_object",
    ),
    "ecs_secret": (
        "ECS Task stopped, check status: {'tasks': [{'lastStatus': 'STOPPED'}], 'failures': []}",
        "EcsTaskFailToStart: The task failed to start due to: ResourceInitializationError: unable to pull secrets or "
        "registry auth: AccessDeniedException: User: arn:aws:sts::1:assumed-role/etl is not authorized to perform: "
        "secretsmanager:GetSecretValue",
        "not authorized",
        "authentication",
    ),
    "ecs_last_logs": (
        "",
        "AirflowException: This task is not in success state - last 10 logs from Cloudwatch:\n"
        "[2027-01-05 03:00:00,120] Loading 3 files\n"
        "[2027-01-05 03:00:01,007] ERROR 1045 (28000): Access denied for user 'etl'@'10.0.3.8' (using password: YES)",
        "Access denied for user 'etl'",
        "authentication",
    ),
    "glue": (
        "Polling for AWS Glue Job sessions current run state with status RUNNING\n"
        "Glue Job Run /aws-glue/jobs/error Logs:\n\t2027-01-05 03:02:11,004 ERROR [main] glue.ProcessLauncher "
        "(Logging.scala:logError(73)): Error from Python:Traceback (most recent call last):\n"
        '\t  File "/tmp/sessions.py", line 21, in <module>\n\t    df = spark.read.parquet(path)\n'
        "\tpyspark.sql.utils.AnalysisException: Path does not exist: s3://lake/raw/clicks/2027-01-05\n"
        "Exiting Job jr_8f2a Run State: FAILED",
        "AirflowException: Exiting Job jr_8f2a Run State: FAILED",
        "s3://lake/raw/clicks",
        "missing_object",
    ),
    "cosmos_test": (
        "03:00:04  1 of 1 START test accepted_values_orders_status .... [RUN]\n"
        "03:00:05  1 of 1 FAIL 14 accepted_values_orders_status .... [FAIL 14 in 0.31s]\n"
        "03:00:05  Completed with 1 error and 0 warnings:\n"
        "03:00:05  Failure in test accepted_values_orders_status (models/schema.yml)\n"
        "03:00:05    Got 14 results, configured to fail if != 0\n03:00:05  Done. PASS=0 WARN=0 ERROR=1 SKIP=0 TOTAL=1",
        "CosmosDbtRunError: dbt invocation completed with errors: accepted_values_orders_status: Got 14 results, "
        "configured to fail if != 0",
        "accepted_values_orders_status failed: 14 failing rows",
        "data",
    ),
    "sql_column_check": (
        "Record: [('amount', 'min', -40)]",
        "AirflowException: Test failed.\nResults:\n[('amount', 'min', -40)]\nThe following tests have failed:\n"
        "Column: amount\n\tCheck: min,\n\tCheck Values: {'geq_to': 0, 'result': -40, 'success': False}",
        "amount",
        "data",
    ),
    "deferred_bigquery": (
        "Pausing task as DEFERRED.\nBigquery job status is running. Sleeping for 4.0 seconds.\n"
        "Trigger fired: TriggerEvent<{'status': 'error', 'message': 'Not found: Table corp:raw.refunds was not found "
        "in location EU'}>",
        "AirflowException: Not found: Table corp:raw.refunds was not found in location EU",
        "corp:raw.refunds",
        "missing_object",
    ),
    "deferred_timeout": (
        "Pausing task as DEFERRED.\nSleeping for 60 seconds",
        "airflow.exceptions.TaskDeferralTimeout: Trigger/execution timeout",
        "timeout",
        "timeout",
    ),
    "bigquery_cli": (
        "Waiting on bqjob_r5d1_0001 ... (2s) Current status: DONE\n"
        "BigQuery error in load operation: Error processing job 'corp:bqjob_r5d1_0001':\n"
        "Provided Schema does not match Table corp:raw.clicks. Field ts has changed type\nfrom TIMESTAMP to STRING",
        BASH_WRAPPER,
        "Provided Schema does not match",
        "data",
    ),
    "s3_cli": (
        "Completed 1 file(s) with ~0 file(s) remaining\n"
        "upload failed: ./a.csv to s3://exports/a.csv An error occurred (ExpiredToken) when calling the PutObject "
        "operation: The provided token has expired.",
        BASH_WRAPPER,
        "token has expired",
        "authentication",
    ),
    "s3_key_after_handled": (
        HANDLED,
        "botocore.errorfactory.NoSuchKey: An error occurred (NoSuchKey) when calling the GetObject operation: The "
        "specified key does not exist.",
        "NoSuchKey",
        "missing_object",
    ),
    "redis_cli": (
        "Warning: Using a password with '-a' or '-u' option on the command line interface may not be safe.\n"
        "(error) OOM command not allowed when used memory > 'maxmemory'.",
        BASH_WRAPPER,
        "OOM command not allowed",
        "resource",
    ),
    "kafka_topic": (
        "",
        'cimpl.KafkaException: KafkaError{code=TOPIC_AUTHORIZATION_FAILED,val=29,str="Broker: Topic authorization '
        'failed"}',
        "Topic authorization failed",
        "authentication",
    ),
    "unknown_wrapper": (
        HANDLED + "Submitted workflow wf-19\nworkflow log: FATAL:  remaining connection slots are reserved for "
        "non-replication superuser connections\nWorkflow wf-19 is in phase Degraded",
        "acme.flows.FlowError: Workflow wf-19 did not reach the phase Healthy",
        "remaining connection slots",
        "resource",
    ),
}

# Two failures, each as an output and an exception, and whether they share a cause.
PAIRS = {
    "redis_clients": (
        ("Could not connect to Redis at cache.corp:6379: Connection refused", BASH_WRAPPER),
        ("", "redis.exceptions.ConnectionError: Error 111 connecting to cache.corp:6379. Connection refused."),
        True,
    ),
    "go_and_python": (
        FAILURES["pod_json_logger"][:2],
        ("", "redis.exceptions.ConnectionError: Error 111 connecting to 10.4.0.7:6379. Connection refused."),
        True,
    ),
    "bigquery_clients": (
        FAILURES["deferred_bigquery"][:2],
        ("", "google.api_core.exceptions.NotFound: 404 Not found: Table corp:raw.refunds was not found in location EU"),
        True,
    ),
    "databricks_and_spark": (
        FAILURES["databricks"][:2],
        (build_traceback("AnalysisException: Table or view not found: ml.features; line 1 pos 14"), SPARK),
        True,
    ),
    "same_r_package": (
        FAILURES["r_package"][:2],
        ("Error in loadNamespace(x) : there is no package called \u2018forecast\u2019\nExecution halted", DOCKER),
        True,
    ),
    "same_image": (FAILURES["pod_image"][:2], FAILURES["pod_image"][:2], True),
    "same_kafka_broker": (
        (
            "%3|1799118001.2|FAIL|rdkafka#producer-1| [thrd:kafka:9092/bootstrap]: kafka:9092/bootstrap: Connect to "
            "ipv4#10.0.0.8:9092 failed: Connection refused (after 1ms in state CONNECT)",
            BASH_WRAPPER,
        ),
        (
            "kafka: client has run out of available brokers to talk to: dial tcp kafka:9092: connect: connection "
            "refused",
            POD,
        ),
        True,
    ),
    "go_panics": (FAILURES["pod_go_panic"][:2], FAILURES["pod_go_panic"][:2], False),
    "rust_unwraps": (
        *[
            (f"thread 'main' panicked at src/{name}.rs:5:9:\ncalled `Option::unwrap()` on a `None` value", DOCKER)
            for name in "ab"
        ],
        False,
    ),
    "r_objects": (*[("Error in eval(expr) : object 'df' not found\nExecution halted", BASH_WRAPPER)] * 2, False),
    "unnamed_s3_keys": (FAILURES["s3_key_after_handled"][:2], FAILURES["s3_key_after_handled"][:2], False),
    "executor_memory": (FAILURES["spark_yarn_memory"][:2], FAILURES["spark_yarn_memory"][:2], False),
    "trigger_timeouts": (FAILURES["deferred_timeout"][:2], FAILURES["deferred_timeout"][:2], False),
    "different_tables": (
        FAILURES["deferred_bigquery"][:2],
        ("", "NotFound: 404 Not found: Table corp:raw.orders was not found in location EU"),
        False,
    ),
    "bigquery_api_errors": (
        *[
            (
                "",
                f"Forbidden: 403 POST https://bigquery.googleapis.com/bigquery/v2/projects/corp/jobs: Access "
                f"Denied: Table corp:{name}: User does not have permission to query table corp:{name}",
            )
            for name in ("hr.salaries", "raw.clicks")
        ],
        False,
    ),
    "different_buckets": (
        *[
            (
                f"upload failed: ./a.csv to s3://{name}/a.csv An error occurred (AccessDenied) when calling the "
                f"PutObject operation: Access Denied",
                BASH_WRAPPER,
            )
            for name in ("exports", "reports")
        ],
        False,
    ),
    "missing_files_of_one_api": (
        *[
            (
                "",
                f"NotFound: 404 GET "
                f"https://storage.googleapis.com/download/storage/v1/b/lake/o/{name}.csv?alt=media: No such object: "
                f"lake/{name}.csv",
            )
            for name in ("orders", "users")
        ],
        False,
    ),
}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", FAILURES)
def test_the_cause_and_its_category_are_found(name, version):
    output, exception, expected_text, expected_category = FAILURES[name]
    diagnosis = diagnose_log(build_log(output, exception, version))
    assert expected_text in diagnosis.cause
    assert expected_category in (None, diagnosis.category)


@pytest.mark.parametrize("name", PAIRS)
def test_failures_are_grouped_only_by_a_shared_cause(name):
    *failures, is_shared = PAIRS[name]
    first, second = (
        diagnose_log(build_log(*failure, version)) for failure, version in zip(failures, (2, 3), strict=True)
    )
    assert (first.fingerprint is not None and first.fingerprint == second.fingerprint) == is_shared
