import json
from datetime import UTC, datetime, timedelta

import pytest

from dagwatch.cli.commands.backtest import run_backtest
from dagwatch.connectors.backtest_csv import read_durations
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.text_decoding import decode_text
from tests.health.conftest import HealthHarness

HEADER = "series,started_at,duration_s\n"


def read_json_lines(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_one_line_per_row_and_metric_regardless_of_row_order(tmp_path, capsys):
    days = [day for day in range(1, 29) if day != 20]
    rows = [f"etl,2026-02-{day:02}T06:00:00Z,{1500 if day == 15 else 600 + day}\n" for day in reversed(days)]
    (tmp_path / "runs.csv").write_text(HEADER + "".join(rows))
    run_backtest(tmp_path / "runs.csv", as_json=True)
    output = read_json_lines(capsys)
    assert len(output) == 2 * len(days)
    assert (output[0]["value"], output[0]["low"], output[0]["high"]) == (601, None, None)
    assert [(line["started_at"], line["metric"]) for line in output if line["alert"]] == [
        ("2026-02-15T06:00:00+00:00", "duration"),
        ("2026-02-21T06:00:00+00:00", "freshness"),
    ]
    run_backtest(tmp_path / "runs.csv")
    assert "duration: 1 alert in 27 values" in capsys.readouterr().out


def test_stored_history_is_replayed(db, capsys, monkeypatch):
    harness = HealthHarness(db, datetime.now(UTC))
    harness.ingest_facts(
        *harness.make_past_runs(interval=timedelta(days=1)), *harness.make_run(harness.get_time_ago(hours=1), 1500)
    )
    monkeypatch.setenv("DAGWATCH_HOME", str(db.settings.home))
    monkeypatch.delenv("DAGWATCH_DATABASE_URL", raising=False)
    run_backtest(source="prod", sensitivity="low", as_json=True)
    alerting_series = [(line["series"], line["metric"]) for line in read_json_lines(capsys) if line["alert"]]
    assert alerting_series == [("etl", "job_duration"), ("etl / load", "execution_time")]


@pytest.mark.parametrize(
    "data",
    [
        "Export\r\n\r\nSeries;Started at;Duration (s)\r\nbüro;13.02.2026 06:00;1.234,5\r\n;;\r\n".encode(),
        "duration_s\tseries\tstarted_at\n1234.5\tbüro\t2/13/2026 6:00 AM\n".encode(),
        'dag_id, start_date, duration\nbüro, 2026-02-13 07:00:00+01:00, "1,234.5"\n'.encode("utf-8-sig"),
        f"{HEADER}büro,46066.25,0:20:34.5".encode(),
        f"{HEADER}bu\u0308ro,13 Feb 2026 07:00 GMT+1,1234.5 s\nTotal,,1234.5".encode(),
    ],
)
def test_file_parses_the_same_in_any_format(data):
    runs = read_durations(decode_text(data, "runs.csv"), UTC, None, None)
    assert runs == [("büro", datetime(2026, 2, 13, 6, tzinfo=UTC), 1234.5)]


@pytest.mark.parametrize(("encoding", "line_number"), [("cp1252", 2), ("utf-16", 1), ("utf-16-le", 2)])
def test_file_in_another_encoding_is_rejected(tmp_path, encoding, line_number):
    (tmp_path / "runs.csv").write_text(f"{HEADER}größe,2026-02-13,5", encoding=encoding)
    with pytest.raises(DagwatchError, match=rf"runs.csv is not UTF-8 text \(line {line_number}\). Save it as UTF-8."):
        run_backtest(tmp_path / "runs.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}etl,01/02/2026,5", "Line 2: started_at '01/02/2026' could start with the day or the month"),
        (f'{HEADER}etl,2026-01-02,"1,234"', "Line 2: duration_s '1,234' could hold decimals or thousands"),
        (f"{HEADER}\netl,06:00,5", "Line 3: started_at '06:00' is not a date"),
        (f"{HEADER}etl,2026-01-02,1,5", "Line 2 has more cells"),
        (f"{HEADER}etl,2026-01-02,-5", "Line 2: duration_s -5 is not between 0 and 1e9"),
        ("series,duration_s\netl,5", "no column started_at"),
        ("", "The file is empty"),
    ],
)
def test_ambiguous_or_invalid_file_is_rejected_with_line_and_cause(text, message):
    with pytest.raises(DagwatchError, match=message):
        read_durations(text, UTC, None, None)
