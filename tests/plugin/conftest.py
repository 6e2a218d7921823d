"""Tests of the plugin modules that need only Airflow's version number. tests/airflow covers the other modules."""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

sys.path.append(str(Path(__file__).parents[2] / "plugin/src"))
with patch.dict(sys.modules, airflow=SimpleNamespace(__version__="3.4.1")):
    import dagwatch_airflow
    from dagwatch_airflow import versions
sys.modules.update({"dagwatch_airflow": dagwatch_airflow, "dagwatch_airflow.versions": versions})


@pytest.fixture(autouse=True)
def long_flush_timeout(monkeypatch):
    """A flush then returns when it has finished, even on a busy machine."""
    monkeypatch.setattr("dagwatch_airflow.event_writer.FLUSH_TIMEOUT_S", 60)


@pytest.fixture
def receiver():
    """A local HTTP server. Set `respond` to a function from a request's lines to (status, headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            lines = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"]))).splitlines()
            state.requests.append((self.path, lines))
            status, headers, body = state.respond(lines)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def do_GET(self):
            state.requests.append((self.path, []))
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        state = SimpleNamespace(url=url, requests=[], respond=lambda lines: (200, {}, {"accepted": len(lines)}))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()
