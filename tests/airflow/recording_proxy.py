"""A proxy between the plugin and a Dagwatch server. It records request bodies and simulates outages on demand."""

import gzip
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

from harness.postgres import find_free_port


class RecordingProxy:
    def __init__(self, target_url):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.bodies = []
        self.failed_request_count = 0
        self._target = httpx2.Client(base_url=target_url, timeout=120, trust_env=False)
        self._server = None
        self._mode = "down"
        self._released = threading.Event()

    def set_mode(self, mode):
        """`mode` is "up", "down", "hanging" or "failing"."""
        self._mode, self.failed_request_count = mode, 0
        self._released.set()
        self._released = threading.Event()
        if mode == "down" and self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        elif mode != "down" and not self._server:
            methods = dict.fromkeys(("do_GET", "do_POST"), lambda request: self._handle_request(request))
            handler = type("Handler", (BaseHTTPRequestHandler,), methods | {"log_message": lambda *_: None})
            self._server = ThreadingHTTPServer(("127.0.0.1", self.port), handler)
            threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def _handle_request(self, request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        with suppress(ConnectionError):
            if self._mode != "up":
                self.failed_request_count += 1
                if self._mode == "hanging":
                    self._released.wait()
                else:
                    request.send_error(500)
                return
            if body:
                self.bodies.append(gzip.decompress(body))
            response = self._target.request(
                request.command, request.path, content=body, headers=request.headers.items()
            )
            request.send_response(response.status_code)
            request.end_headers()
            request.wfile.write(response.content)
