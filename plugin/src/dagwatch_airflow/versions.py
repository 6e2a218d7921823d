"""The installed Airflow version."""

import re

from airflow import __version__

AIRFLOW_VERSION: str = __version__
AIRFLOW_VERSION_INFO = tuple(int(part) for part in re.findall(r"\d+", AIRFLOW_VERSION)[:2])
