"""Alerts, the incidents that group them by cause, and their notifications."""

from dagwatch.alerts.model import RECOVERED, Alert, AlertKey, AlertKind
from dagwatch.alerts.store import clear_alerts, load_open_alerts, raise_alerts, sync_alerts

__all__ = [
    "RECOVERED",
    "Alert",
    "AlertKey",
    "AlertKind",
    "clear_alerts",
    "load_open_alerts",
    "raise_alerts",
    "sync_alerts",
]
