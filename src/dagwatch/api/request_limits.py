"""Makes the response to an oversized or blocked request reach its client promptly, and as JSON."""

import asyncio
from contextlib import suppress

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dagwatch.db.engine import lock_timeout_s

LOCK_TIMEOUT_S = 5
DRAIN_TIMEOUT_S = 60
DRAIN_IDLE_TIMEOUT_S = 5


class LimitedApp(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        # FastAPI applies `max_body_size` outside the middleware that `add_middleware` installs.
        app = super().build_middleware_stack()

        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await app(scope, receive, send)
            exchange = _Exchange(scope, receive, send)
            with lock_timeout_s.set(LOCK_TIMEOUT_S):
                return await app(scope, exchange.receive_message, exchange.send_message)

        return handle_request


class _Exchange:
    """One request and its response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        headers = Headers(scope=scope)
        content_length = headers.get("content-length", "")
        self._declared_bytes = int(content_length) if content_length.isdecimal() else 0
        self._received_bytes = 0
        self._has_unread_body = self._declared_bytes > 0 or "transfer-encoding" in headers
        self._is_response_replaced = False

    async def receive_message(self) -> Message:
        message = await self._receive()
        self._received_bytes += len(message.get("body", b""))
        self._has_unread_body = message.get("more_body", False)
        return message

    async def send_message(self, message: Message) -> None:
        if self._is_response_replaced:
            return
        max_bytes = self._scope.get(MAX_BODY_SIZE_SCOPE_KEY)
        if message.get("status") == 413 and max_bytes and max(self._declared_bytes, self._received_bytes) > max_bytes:
            self._is_response_replaced = True
            detail = f"The request body is too large: this route has a limit of {max_bytes >> 20} MB."
            await JSONResponse({"detail": detail}, 413)(self._scope, self._receive, self._send_and_drain)
        else:
            await self._send_and_drain(message)

    async def _send_and_drain(self, message: Message) -> None:
        """Closing a socket with unread data resets the connection, so the response ends after the request body does."""
        if message["type"] != "http.response.body" or message.get("more_body") or not self._has_unread_body:
            return await self._send(message)
        await self._send({**message, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_TIMEOUT_S):
                while self._has_unread_body:
                    await asyncio.wait_for(self.receive_message(), DRAIN_IDLE_TIMEOUT_S)
        return await self._send({"type": "http.response.body"})
