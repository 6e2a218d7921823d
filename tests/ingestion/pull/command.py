"""Runs `dagwatch` commands in this process."""

import io
import os
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from dagwatch.cli import main


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


def run_dagwatch(*arguments, db=None, stdin="", token=""):
    stdout, stderr = io.StringIO(), io.StringIO()
    env = {"DAGWATCH_HOME": str(db.settings.home) if db else os.devnull, "DAGWATCH_TOKEN": token, "COLUMNS": "300"}
    with (
        mock.patch.dict(os.environ, env, DAGWATCH_DATABASE_URL=""),
        mock.patch.multiple(
            sys, argv=["dagwatch", *map(str, arguments)], stdin=io.TextIOWrapper(io.BytesIO(stdin.encode()))
        ),
        warnings.catch_warnings(action="ignore", category=UserWarning),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            main()
            exit_code = 0
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
    if isinstance(exit_code, str):
        return CommandResult(1, stdout.getvalue(), stderr.getvalue() + exit_code)
    return CommandResult(exit_code, stdout.getvalue(), stderr.getvalue())
