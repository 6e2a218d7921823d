"""`dagwatch-airflow doctor`, which is also `airflow dagwatch doctor` from Airflow 3.2."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version

from dagwatch_airflow.client import Client, ServerError
from dagwatch_airflow.event_writer import AGENT_STATE_TTL_S
from dagwatch_airflow.provider import DOCTOR_HELP
from dagwatch_airflow.settings import (
    NOT_CONFIGURED_MESSAGE,
    SettingsError,
    get_connection_id,
    get_spool_directory,
    load_settings,
)
from dagwatch_airflow.spool import Spool
from dagwatch_airflow.versions import AIRFLOW_VERSION

CheckResult = tuple[str, str, bool]


def main() -> None:
    parser = argparse.ArgumentParser(prog="dagwatch-airflow")
    parser.add_subparsers(required=True, dest="command").add_parser("doctor", help=DOCTOR_HELP)
    run_doctor(parser.parse_args())


def run_doctor(_: argparse.Namespace) -> None:
    print(f"dagwatch-airflow {version('dagwatch-airflow')} in Airflow {AIRFLOW_VERSION}")
    results = [*_check_settings(), *_check_spool()]
    for subject, text, is_ok in results:
        print(f"{'ok' if is_ok else 'FAIL':<5}{subject:<16}{text}")
    sys.exit(not all(is_ok for _, _, is_ok in results))


def _check_settings() -> Iterator[CheckResult]:
    try:
        settings = load_settings()
    except SettingsError as error:
        yield "Settings", str(error), False
        return
    if not settings:
        yield "Settings", NOT_CONFIGURED_MESSAGE.format(connection=get_connection_id()), False
        return
    yield "URL", f"{settings.url}, from {settings.origins['url']}", True
    yield "Token", f"from {settings.origins['token']}", True
    for name, value in asdict(settings.options).items():
        if name in settings.origins:
            text = ", ".join(value) if isinstance(value, tuple) else value
            yield name, f"{text}, from {settings.origins[name]}", True
    try:
        yield "Server", f"accepts the token, for the source {Client(settings, 10).get_source_info()['source']}", True
    except ServerError as error:
        yield "Server", str(error), False


def _check_spool() -> Iterator[CheckResult]:
    spool = Spool(get_spool_directory())
    # Creates no files: if run as root, they would be inaccessible to the Airflow user.
    nearest_existing_path = next(
        path for path in (spool.directory, *spool.directory.absolute().parents) if os.path.lexists(path)
    )
    try:
        with tempfile.TemporaryFile(dir=nearest_existing_path, buffering=0) as probe:
            probe.write(b"\n")
        counts = f"{spool.get_pending_count()} pending, {spool.get_dropped_count()} dropped"
        yield "Spool", f"{spool.directory}: {counts}", True
    except OSError as error:
        yield "Spool", f"{spool.directory} is not writable: {error.strerror}. Set DAGWATCH_SPOOL.", False
    if spool.read_state_file("agent", AGENT_STATE_TTL_S):
        yield "Sender", "the agent of a scheduler on this host", True
    else:
        yield "Sender", "each task process at exit; no scheduler agent drains this spool", True
