"""The read-only inputs that all readers of one sync share."""

from dataclasses import dataclass
from datetime import datetime

from dagwatch.connectors.airflow.client import AirflowClient
from dagwatch.connectors.airflow.cursor import Cursor
from dagwatch.domain.sources import SourceOptions


@dataclass(frozen=True)
class SyncContext:
    airflow: AirflowClient
    options: SourceOptions
    # The cursor as the previous sync left it.
    previous_cursor: Cursor
    started_at: datetime
