"""One real Airflow per version, shared by every test in this directory. Give each file's DAG ids their own prefix.

DAGWATCH_TEST_AIRFLOWS selects the versions, such as "2.5,3" or "all". With DAGWATCH_TEST_KEEP=DIRECTORY, Airflow keeps
running for the next pytest run; stop it with `python -m harness.airflow stop VERSION DIRECTORY`.
"""

import os
from pathlib import Path

import pytest

from harness.airflow import Airflow
from harness.install import VERSIONS
from harness.postgres import MissingDependencyError
from tests.conftest import skip_or_fail

SELECTION = os.environ.get("DAGWATCH_TEST_AIRFLOWS", "3")
# The tests of one version depend on their order, so pytest-xdist must run them in one worker.
VERSION_PARAMS = [
    pytest.param(version, marks=pytest.mark.xdist_group(f"airflow-{version}"))
    for version in (VERSIONS if SELECTION == "all" else SELECTION.split(","))
]


@pytest.fixture(scope="session", params=VERSION_PARAMS)
def airflow(request, tmp_path_factory):
    keep_directory = os.environ.get("DAGWATCH_TEST_KEEP")
    try:
        instance = Airflow(
            request.param, Path(keep_directory, request.param) if keep_directory else tmp_path_factory.mktemp("airflow")
        )
    except MissingDependencyError as error:
        skip_or_fail(str(error))
    if keep_directory:
        yield instance.start()
    else:
        with instance:
            yield instance
