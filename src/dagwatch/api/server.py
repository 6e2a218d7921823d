"""Runs the API and the worker in one process."""

import gc
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import uvicorn
from fastapi import FastAPI

from dagwatch.api.app import create_app, create_status_app
from dagwatch.db.engine import Database
from dagwatch.domain.errors import DagwatchError
from dagwatch.worker import Worker


@contextmanager
def open_listener(host: str, port: int) -> Iterator[socket.socket]:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise DagwatchError(f"Cannot listen on {host} port {port}: {error}. Choose another with --port.") from None
    with listener:
        yield listener


def create_server(app: FastAPI) -> uvicorn.Server:
    # No access log: ODD's client puts its token in the path.
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=10, ws="none")
    return uvicorn.Server(config)


def run_server(db: Database, listener: socket.socket, role: str = "all") -> None:
    server = create_server(create_status_app(db) if role == "worker" else create_app(db))
    # Uvicorn re-raises the signal after its shutdown. As KeyboardInterrupt, it lets the worker shut down too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), nullcontext() if role == "api" else Worker(db).run_in_background():
        # Objects created at startup are never freed, so exclude them from garbage collection.
        gc.freeze()
        # A batch allocates many objects and few reference cycles.
        gc.set_threshold(50_000, 5, 5)
        # While the worker is CPU-bound, each statement of a request waits this long for the GIL (default: 5 ms).
        sys.setswitchinterval(0.001)
        server.run([listener])
