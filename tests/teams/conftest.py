from tests.alerts.conftest import harness, receiver

__all__ = ["harness", "receiver"]
