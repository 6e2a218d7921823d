"""Recognizes a task that was ended from outside: by the OOM killer, a signal, an eviction or the loss of its worker."""

import re
import signal
from collections.abc import Sequence

from dagwatch.domain.diagnosis.model import Category, Finding, Line

# The scheduler reports these. Airflow 2 also does when only the task's process was killed, which its log then shows.
_MISSING_TASK = re.compile(
    r"""Detected\ (?:zombie|a\ task\ instance\ without\ a\ heartbeat) | [Dd]etected\ as\ zombie | ^\{'DAG\ Id':
    | [Tt]ask\ (?:instance\ )?heartbeat\ (?:timeout|timed\ out) | Task\ did\ not\ emit\ heartbeat
    | finished\ with\ state\ failed,\ but\ the\ task\ instance's\ state\ attribute\ is\ running""",
    re.VERBOSE,
)
_LOST_WORKER = re.compile(
    r"""Heartbeat\ time\ limit\ exceeded | Too\ many\ failed\ heartbeats | Time\ since\ last\ heartbeat\(
    | host\ instance\ terminated""",
    re.VERBOSE,
)
_WORKER_NAME = re.compile(r"""[Hh]ostname\W{1,8}([\w.@-]+)|\(instance (i-\w+)\)""")
_CONTAINER_KILL = re.compile(
    r"""OOMKilled | OutOfMemoryError:\ Container\ killed[\w\ ]* | The\ node\ was\ low\ on\ resource:\ [\w-]+
    | (?:Pod\ ephemeral\ local\ storage|Usage\ of\ EmptyDir)\ [^.'\n]* | (?<=reason)\W{1,4}Evicted""",
    re.VERBOSE,
)
_PROCESS_KILL = re.compile(
    r"Task exited with return code (?:-|Negsignal)|Process terminated by signal|Task did not stop before execution_time"
)
_STATE_CHANGE = re.compile(r"State of this instance has been externally set|Server indicated the task shouldn't be")
_SIGTERM = re.compile(r"(?:[\w.]+: )?(?:Task received SIGTERM|Received SIGTERM)")
_SIGNAL_EXIT = re.compile(r"""(?:[Cc]ode|status)(?: is)?['":= ]+(?:-(\d\d?)|(137|143))\b|Signals\.SIG\w+: (\d+)""")
# Lines are tested for these substrings first, which is much faster than the patterns.
_KEYWORDS = re.compile(
    r"zombie|eartbeat|DAG Id|SIGTERM|signal|return code|execution_time|externally|shouldn't|host inst|state attribute"
)


def find_task_kill(lines: Sequence[Line], hostname: str | None) -> Finding | None:
    """Returns the reason why Airflow's own task process was ended. A reason outranks the SIGTERM that follows it."""
    candidates = [(index, line.text.strip()) for index, line in enumerate(lines) if _KEYWORDS.search(line.text)]
    # The last line of the log is preferred, and the reported error is the last resort.
    candidates.sort(key=lambda candidate: lines[candidate[0]].number)
    # A worker that resumes after its heartbeat timed out finds the state changed, and kills the task.
    is_state_changed = any(_STATE_CHANGE.match(text) for _, text in candidates)
    patterns = (_MISSING_TASK, _STATE_CHANGE) if is_state_changed else (_LOST_WORKER, _PROCESS_KILL, _MISSING_TASK)
    for pattern in (*patterns, _SIGTERM):
        for index, text in reversed(candidates):
            if pattern in (_MISSING_TASK, _LOST_WORKER) and pattern.search(text):
                return _describe_lost_worker(lines, index, hostname)
            if pattern.match(text):
                category: Category = "timeout" if "execution_timeout" in text else "unknown"
                return describe_signal_exit(index, text) or Finding(index, text, category=category, evidence="")
    return None


def is_worker_loss(error: str) -> bool:
    return bool(_MISSING_TASK.search(error))


def is_sigterm(text: str) -> bool:
    return bool(_SIGTERM.match(text) or _MISSING_TASK.search(text) or _LOST_WORKER.search(text))


def find_container_kill(lines: Sequence[Line], indexes: Sequence[int]) -> Finding | None:
    matches = [(index, match) for index in indexes if (match := _CONTAINER_KILL.search(lines[index].text))]
    if not matches:
        return None
    # The kubelet's message names the resource, and the reason "Evicted" does not.
    index, match = min(matches, key=lambda item: item[1][0].endswith("Evicted"))
    if match[0].startswith(("OOM", "OutOfMemory")):
        text = f"The container ran out of memory ({match[0]})"
    else:
        text = "The pod was evicted" + ("" if match[0].endswith("Evicted") else f": {match[0]}")
    return Finding(index, text, category="resource", evidence="")


def describe_signal_exit(index: int, text: str) -> Finding | None:
    """Returns a finding if `text` reports an exit code that stands for a signal."""
    if match := _SIGNAL_EXIT.search(text):
        exit_code = int(match[2] or f"-{match[1] or match[3]}")
    elif (match := re.search(r"(?:Negsignal\.|signal_name=)(SIG\w+)", text)) and match[1] in signal.Signals.__members__:
        exit_code = -signal.Signals[match[1]]
    elif "Likely out of memory" in text:
        exit_code = -9
    else:
        return None
    number = abs(exit_code) % 128
    name = {6: "SIGABRT", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}.get(number, f"signal {number}")
    text = f"Killed by {name} (exit code {exit_code})"
    if number == 9:
        return Finding(index, f"{text}, probably out of memory", category="resource", evidence="")
    return Finding(index, text, category="unknown", evidence="")


def find_logged_hostname(lines: Sequence[Line]) -> str | None:
    """Airflow 2 logs the hostname when the task starts."""
    matches = (re.match(r"Running <TaskInstance: .*> on host (\S+)$", line.text) for line in lines)
    return next((match[1] for match in matches if match), None)


def _describe_lost_worker(lines: Sequence[Line], index: int, hostname: str | None) -> Finding:
    if match := _WORKER_NAME.search(lines[index].text) or _WORKER_NAME.search(lines[-1].text):
        hostname = match[1] or match[2]
    reason = "its process exited" if "state attribute" in lines[index].text else "its heartbeat stopped"
    if not (hostname := hostname or find_logged_hostname(lines)):
        return Finding(index, f"The task's worker was lost: {reason}", category="resource", evidence="")
    text = f"Worker {hostname} was lost: {reason}"
    return Finding(index, text, category="resource", evidence=f"worker {hostname.lower()}")
