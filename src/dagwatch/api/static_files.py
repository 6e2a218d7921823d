"""Serves the built web UI."""

import html
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

STATIC_DIRECTORY = Path(__file__).parent.parent / "static"
NON_UI_PREFIXES = ("/api/", "/auth/", "/assets/", "/ingestion/", "/odd/")
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "base-uri 'self'; form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def serve_ui(app: FastAPI, path_prefix: str) -> None:
    """Serve /assets, and index.html for any other path that matches no route, for client-side routing."""
    app.mount("/assets", StaticFiles(directory=STATIC_DIRECTORY / "assets", check_dir=False))
    base_tag = f'<base href="{html.escape(path_prefix)}/"'

    def handle_not_found(request: Request, error: Exception) -> Response:
        if request.method != "GET" or request.url.path.removeprefix(path_prefix).startswith(NON_UI_PREFIXES):
            return JSONResponse({"detail": error.detail if isinstance(error, HTTPException) else "Not Found"}, 404)
        if not (STATIC_DIRECTORY / "index.html").exists():
            return JSONResponse({"detail": "This checkout's UI has not been built. Run `make ui`."}, 503)
        return HTMLResponse(
            (STATIC_DIRECTORY / "index.html").read_text().replace('<base href="/"', base_tag), headers=PAGE_HEADERS
        )

    app.add_exception_handler(404, handle_not_found)
