import json
import sys
from dataclasses import asdict
from itertools import accumulate, pairwise
from pathlib import Path

from dagwatch.cli.app import app
from dagwatch.cli.output import AsJson
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.domain.diagnosis import Diagnosis, TryContext, compute_baseline_digests, diagnose_log
lazy from dagwatch.domain.diagnosis.log_lines import format_log, shorten_line
lazy from dagwatch.domain.masking import mask_text

_MAX_PRINTED_LINE_CHARS = 400
_MAX_PRINTED_RECORD_LINES = 20


@app.command(name="diagnose")
def diagnose_files(*files: Path, baseline: Path | None = None, as_json: AsJson = False) -> None:
    """Find the cause of a failure in task logs. Needs no server.

    Parameters
    ----------
    files
        Task logs of Airflow 2 or 3, or the output of any command, in UTF-8.
    baseline
        The log of a successful run of the task. Lines that also occur in it are not the cause.
    """
    if not files:
        raise DagwatchError("Specify at least one log file.")
    context = TryContext(baseline_digests=frozenset(compute_baseline_digests(_read_log(baseline)) if baseline else ()))
    has_unreadable_file = False
    for file in files:
        try:
            log = _read_log(file)
        except DagwatchError as error:
            print(f"Error: {error}", file=sys.stderr)
            has_unreadable_file = True
            continue
        diagnosis = diagnose_log(log, context=context)
        if as_json:
            print(json.dumps({"file": str(file), **asdict(diagnosis)}))
        else:
            _print_diagnosis(file, log, diagnosis)
    if has_unreadable_file:
        sys.exit(1)


def _read_log(file: Path) -> str:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise DagwatchError(f"Cannot read {file}: {error.strerror}.") from error
    # A child process can write any bytes to a log, so only a file that is not UTF-8 from its start is rejected.
    if b"\0" in data[:16]:
        raise DagwatchError(f"{file} is not UTF-8 text. Decompress it, or save it as UTF-8.")
    log = data.decode("utf-8-sig", errors="replace")
    return log if "\n" in log else log.replace("\r", "\n")


def _print_diagnosis(file: Path, log: str, diagnosis: Diagnosis) -> None:
    output = [str(file), f"  Cause:       {diagnosis.cause or 'none found'}"]
    if diagnosis.cause:
        output += [f"  Category:    {diagnosis.category}", f"  Fingerprint: {diagnosis.fingerprint or 'none'}", ""]
    # A secret can span lines, so the whole log is masked. That does not change its line numbers.
    records = [format_log(line) for line in log.split("\n")] if diagnosis.excerpt_lines else []
    texts = mask_text("\n".join(records)).split("\n")
    start_indexes = [0, *accumulate(record.count("\n") + 1 for record in records)]
    for number in diagnosis.excerpt_lines:
        label = f"{'>' if number == diagnosis.cause_line else ' '} {number:>6}"
        first_text, *other_texts = texts[start_indexes[number - 1] : start_indexes[number]]
        # Of the stack frames in a JSON record, only the innermost of each exception is printed.
        other_texts = [
            text
            for text, next_text in pairwise([*other_texts, ""])
            if text and not (text.startswith('  File "') and next_text.startswith('  File "'))
        ]
        for text in (first_text, *other_texts[:_MAX_PRINTED_RECORD_LINES]):
            output.append(f"{label}  {shorten_line(text, _MAX_PRINTED_LINE_CHARS)}")
            label = " " * len(label)
    for text in (*output, ""):
        # Text from a log must not inject terminal escape sequences.
        print("".join(char if char.isprintable() else " " for char in text).rstrip())
