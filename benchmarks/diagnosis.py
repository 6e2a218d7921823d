"""CPU time of a diagnosis, for typical and pathological logs of 16 kB to 5 MB.

python -m benchmarks.diagnosis
"""

import json
import sys
import time
from collections.abc import Callable

from dagwatch.domain.diagnosis import diagnose_log

SIZES = (16_000, 500_000, 5_000_000)
MAX_SMALL_LOG_MS = 5
# The time per byte at the largest size, divided by that at the middle size.
MAX_GROWTH = 2

PREFIX = "[2027-01-05T03:00:01.000+0000] {subprocess.py:106} INFO - "
TRACEBACK = 'Traceback (most recent call last):\n  File "/opt/job.py", line 7, in load\n    run()\n'
FATAL_RECORD = f"\n{PREFIX}Task failed with exception\n{TRACEBACK}"
WRAPPER = f"{FATAL_RECORD}AirflowException: Bash command failed. The command returned a non-zero exit code 1.\n"
CAUSE = f'\n{PREFIX}psql: error: connection to server at "db", port 5432 failed: Connection refused'


def repeat_text(build_text: Callable[[int], str], size: int) -> str:
    return "".join(map(build_text, range(size // len(build_text(0)) + 1)))[:size]


def build_logs(size: int) -> dict[str, str]:
    record = {"timestamp": "2027-01-05T03:00:01Z", "level": "info", "logger": "task.stdout"}
    outputs: dict[str, Callable[[int], str]] = {
        "Airflow 2 text": lambda n: f"{PREFIX}Loaded batch {n} of the orders table in 12 ms\n",
        "Airflow 3 JSON": lambda n: json.dumps(record | {"event": f"Loaded batch {n} of the orders table"}) + "\n",
        "an error on every line": lambda n: f"{PREFIX}ERROR: row {n} is invalid: could not parse the amount\n",
        "repeated tracebacks": lambda n: f"{TRACEBACK}KeyError: {n}\n",
        "one exception chain": lambda n: (
            f"{TRACEBACK}KeyError: {n}\n\nThe above exception was the direct cause of the following exception:\n\n"
        ),
        "Java causes": lambda n: f"Caused by: java.lang.IllegalStateException: step {n}\n\tat a.B.run(B.java:1)\n",
        "one line of words": lambda n: "error: connection to command failed ",
        "one line without spaces": lambda n: "a.",
        "long lines": lambda n: f"Error: {n} {'a.b-1/' * 600}\n",
    }
    logs = {name: repeat_text(build_text, size) + CAUSE + WRAPPER for name, build_text in outputs.items()}
    return logs | {"one huge exception": f"{FATAL_RECORD}OSError: {repeat_text(lambda n: f'key {n}: a.b, ', size)}"}


def measure_ms(log: str) -> float:
    durations = []
    for _ in range(20 if len(log) < 100_000 else 2):
        started_at = time.process_time()
        diagnose_log(log)
        durations.append(1000 * (time.process_time() - started_at))
    return sorted(durations)[(len(durations) - 1) // 2]


def main() -> None:
    durations_by_size = [{name: measure_ms(log) for name, log in build_logs(size).items()} for size in SIZES]
    print(f"{'CPU ms':26}{'16 kB':>9}{'500 kB':>9}{'5 MB':>9}")
    failed_names = []
    for name in durations_by_size[0]:
        small_ms, medium_ms, large_ms = (durations[name] for durations in durations_by_size)
        print(f"{name:26}{small_ms:9.1f}{medium_ms:9.0f}{large_ms:9.0f}")
        if small_ms > MAX_SMALL_LOG_MS or large_ms / SIZES[2] > MAX_GROWTH * medium_ms / SIZES[1]:
            failed_names.append(name)
    if failed_names:
        sys.exit(f"Over {MAX_SMALL_LOG_MS} ms at 16 kB, or not linear: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
