import json

import pytest

from dagwatch.cli.commands.diagnose import diagnose_files
from tests.domain.diagnosis.log_builders import build_log

OUTPUT = "Using password=hunter2 \x1b]0;title\x07\ncurl: (7) Failed to connect to crm port 443: Connection refused"


@pytest.mark.parametrize("version", [2, 3])
def test_the_cause_and_its_excerpt_are_printed_without_secrets(tmp_path, capsys, version):
    (log_file := tmp_path / "a.log").write_text(build_log(OUTPUT, version=version))
    diagnose_files(log_file)
    output = capsys.readouterr().out
    assert "Cause:       curl: (7) Failed to connect to crm port 443" in output
    assert ">      2  " in output
    assert "password=***" in output
    assert "hunter2" not in output and "\x1b" not in output


def test_an_unreadable_file_is_reported_and_the_others_are_diagnosed(tmp_path, capsys):
    (tmp_path / "binary.log").write_bytes(build_log(OUTPUT).replace("Using", "größe").encode("cp1252"))
    (tmp_path / "utf16.log").write_text(build_log(OUTPUT), "utf-16")
    with pytest.raises(SystemExit, match="1"):
        diagnose_files(*(tmp_path / name for name in ("missing.log", "utf16.log", "binary.log")), as_json=True)
    output, errors = capsys.readouterr()
    [row] = map(json.loads, output.splitlines())
    assert (row["file"], row["cause_line"], row["category"]) == (str(tmp_path / "binary.log"), 2, "connection")
    assert "missing.log: No such file" in errors and "utf16.log is not UTF-8" in errors


def test_a_baseline_file_excludes_its_lines(tmp_path, capsys):
    (tmp_path / "failed.log").write_text(build_log(OUTPUT))
    (tmp_path / "succeeded.log").write_text(OUTPUT)
    diagnose_files(tmp_path / "failed.log", baseline=tmp_path / "succeeded.log", as_json=True)
    assert "Bash command failed" in json.loads(capsys.readouterr().out)["cause"]
