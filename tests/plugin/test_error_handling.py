import signal

import pytest
from dagwatch_airflow.error_handling import log_exceptions


def test_plugin_exception_is_logged_and_suppressed(caplog):
    with log_exceptions("divide"):
        raise ZeroDivisionError
    assert "Dagwatch could not divide" in caplog.text


@pytest.mark.parametrize("error_class", [SystemExit, KeyboardInterrupt, type("AirflowTaskTimeout", (Exception,), {})])
def test_timeouts_and_exits_propagate(error_class):
    with pytest.raises(error_class), log_exceptions("wait"):
        raise error_class


def test_plain_exception_from_a_signal_handler_propagates():
    def handle_signal(signum, frame):
        raise RuntimeError("Task received SIGTERM signal")

    previous_handler = signal.signal(signal.SIGUSR1, handle_signal)
    try:
        with pytest.raises(RuntimeError), log_exceptions("wait"):
            signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
