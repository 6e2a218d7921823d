"""Builds task logs in the formats of Airflow 2 and 3."""

import json

BASH_WRAPPER = "AirflowException: Bash command failed. The command returned a non-zero exit code 1."


def build_traceback(exception):
    return f'Traceback (most recent call last):\n  File "/opt/dags/job.py", line 7, in load\n    run()\n{exception}'


def build_text_record(message, level="INFO"):
    return f"[2027-01-05T03:00:01.000+0000] {{taskinstance.py:441}} {level} - {message}\n"


def build_json_record(message, level="INFO", **fields):
    return (
        json.dumps({"timestamp": "2027-01-05T03:00:01.0Z", "level": level.lower(), "event": message, **fields}) + "\n"
    )


def build_log(output="", exception=BASH_WRAPPER, version=2):
    """Returns the log of a task that logs each line of `output`, and then raises `exception`."""
    if version == 2:
        log = "".join(map(build_text_record, output.splitlines()))
        log += build_text_record(f"Task failed with exception\n{build_traceback(exception)}", "ERROR")
        return log + build_text_record("Marking task as FAILED.") + build_text_record("Task exited with return code 1")
    name, _, message = exception.partition(": ")
    frames = [{"filename": "/opt/dags/job.py", "lineno": 7, "name": "load"}]
    detail = [{"exc_type": name.rpartition(".")[2], "exc_value": message, "is_cause": False, "frames": frames}]
    log = "".join(map(build_json_record, output.splitlines()))
    return log + build_json_record("Task failed with exception", "ERROR", error_detail=detail)
