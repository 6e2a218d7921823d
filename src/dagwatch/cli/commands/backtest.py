from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from dagwatch.cli.app import app
from dagwatch.cli.options import DateOrderOption
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.formatting import format_count
from dagwatch.domain.text_decoding import decode_text
lazy from dagwatch.cli.context import open_context
lazy from dagwatch.connectors.backtest_csv import TimedRun, read_durations
lazy from dagwatch.domain.anomaly.backtest import EvaluationResult, replay_durations, replay_freshness
lazy from dagwatch.domain.anomaly.thresholds import Rule, Sensitivity
lazy from dagwatch.domain.schedules import parse_timezone, to_local_timestamp
lazy from dagwatch.services.metrics import replay_history

ResultRow = dict[str, Any]


@app.command(name="backtest")
def run_backtest(
    file: Path | None = None,
    /,
    *,
    source: str | None = None,
    dag_id: Annotated[str | None, Parameter(name="--dag")] = None,
    days: int = 90,
    sensitivity: Literal["low", "medium", "high"] | None = None,
    timezone: str | None = None,
    date_order: DateOrderOption = None,
    decimal_mark: Annotated[Literal[".", ","] | None, Parameter(show_choices=False)] = None,
    as_json: AsJson = False,
) -> None:
    """Replay run history through the alert rules and show the alerts that they would have raised.

    Parameters
    ----------
    file
        A UTF-8 CSV file with the columns series, started_at and duration_s, and optionally state.
    source
        Replay this source's stored history with its saved settings, instead of a file.
    dag_id
        With --source: replay only this DAG.
    days
        With --source: the number of days to replay.
    sensitivity
        Override the default or saved sensitivity.
    timezone
        The time zone for hour and weekday baselines, and for timestamps without an offset (default: UTC).
    date_order
        The field order of an ambiguous date such as 01/02/2026.
    decimal_mark
        The decimal separator of an ambiguous number such as 1,234: a point or a comma.
    """
    if file and not (source or dag_id):
        zone = parse_timezone(timezone)
        if zone is None:
            raise DagwatchError(f"There is no time zone {timezone!r}. Use a name such as Europe/Berlin.")
        runs = read_durations(decode_text(file.read_bytes(), str(file)), zone, date_order, decimal_mark)
        result_rows = _replay_file(runs, zone, Rule(sensitivity or "medium"))
    elif source and not file:
        result_rows = _replay_source(source, dag_id, days, sensitivity)
    else:
        raise DagwatchError("Specify either a CSV file or --source.")
    if as_json:
        print_rows(result_rows, (), as_json=True)
    else:
        _print_report(result_rows)


def _replay_file(runs: list[TimedRun], zone: tzinfo, rule: Rule) -> Iterator[ResultRow]:
    runs_by_series = defaultdict(list)
    for run in runs:
        runs_by_series[run.series].append(run)
    for series, series_runs in runs_by_series.items():
        samples = [
            (to_local_timestamp(run.started_at, zone), run.duration_s)
            for run in series_runs
            if run.duration_s is not None
        ]
        duration_results = replay_durations(samples, rule)
        freshness_results = replay_freshness([run.started_at.timestamp() for run in series_runs], rule)
        unevaluated = EvaluationResult(
            None, None, None, is_breach=False, is_new_alert=False, reason="no duration of a success"
        )
        for run, freshness_result in zip(series_runs, freshness_results, strict=True):
            duration_result = unevaluated if run.duration_s is None else next(duration_results)
            yield _build_result_row(series, run.started_at, "duration", duration_result)
            yield _build_result_row(series, run.started_at, "freshness", freshness_result)


def _replay_source(source: str, dag_id: str | None, days: int, sensitivity: Sensitivity | None) -> Iterator[ResultRow]:
    if not 1 <= days <= 10_000:
        raise DagwatchError("--days must be between 1 and 10000.")
    for replayed_value in replay_history(open_context(), source, dag_id, timedelta(days=days), sensitivity):
        yield _build_result_row(*replayed_value)


def _build_result_row(series: str, started_at: datetime, metric: str, result: EvaluationResult) -> ResultRow:
    value, low, high = (None if number is None else round(number, 6) for number in result[:3])
    key_fields = {"series": series, "started_at": started_at.isoformat(), "metric": metric}
    return key_fields | {
        "value": value,
        "low": low,
        "high": high,
        "alert": result.is_new_alert,
        "reason": result.reason,
    }


def _print_report(result_rows: Iterable[ResultRow]) -> None:
    value_counts, alerts = Counter[str](), []
    for result_row in result_rows:
        value_counts[result_row["metric"]] += result_row["value"] is not None
        if result_row["alert"]:
            alerts.append(result_row | {"started_at": result_row["started_at"][:16].replace("T", " ") + " UTC"})
    if alerts:
        print_rows(alerts, ("series", "started_at", "metric", "reason"), as_json=False)
        print()
    for metric, value_count in value_counts.items():
        alert_count = sum(alert["metric"] == metric for alert in alerts)
        print(f"{metric}: {format_count(alert_count, 'alert')} in {value_count} values")
    if not value_counts:
        print("There are no runs to replay.")
