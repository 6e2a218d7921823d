"""Application factories and exception handlers."""

import importlib
import json
import logging
import pkgutil
from contextlib import suppress
from importlib.metadata import version

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import SQLAlchemyError
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from dagwatch.api import routes, static_files
from dagwatch.api.request_limits import LimitedApp
from dagwatch.api.request_validation import MAX_REPORTED_ERRORS, describe_validation_error, reject_unknown_input
from dagwatch.api.routes import healthz
from dagwatch.db.engine import Database
from dagwatch.db.errors import get_driver_message, translate_database_error
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.validation_messages import InputError, describe_input_error

log = logging.getLogger(__name__)

# Push routes override this limit.
MAX_REQUEST_BYTES = 2**20
RETRY_AFTER_HEADERS = {429: {"Retry-After": "30"}, 503: {"Retry-After": "5"}}


async def _reject_lone_surrogates(request: Request) -> None:
    """JSON can encode a lone surrogate, which can be neither stored nor included in a response."""
    if request.scope["route"].body_field:
        with suppress(ValueError, RecursionError):
            try:
                msgspec.json.encode(await request.json())
            except UnicodeEncodeError:
                raise DagwatchError("The body contains a lone Unicode surrogate, such as \\ud800.") from None


async def _validate_input(request: Request) -> None:
    # The route of a service does this after authorization, so that the rejection is audited.
    if not hasattr(request.scope["route"].endpoint, "service"):
        await reject_unknown_input(request)


def _create_base_app() -> FastAPI:
    return LimitedApp(
        title="Dagwatch",
        version=version("dagwatch"),
        # Both documentation pages load third-party scripts.
        docs_url=None,
        redoc_url=None,
        max_body_size=MAX_REQUEST_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        dependencies=[Depends(_reject_lone_surrogates), Depends(_validate_input)],
        exception_handlers={
            DagwatchError: _handle_dagwatch_error,
            RequestValidationError: _handle_validation_error,
            SQLAlchemyError: _handle_database_error,
        },
    )


def create_api() -> FastAPI:
    app = _create_base_app()
    for module in pkgutil.iter_modules(routes.__path__):
        app.include_router(importlib.import_module(f"{routes.__name__}.{module.name}").router)
    app.add_middleware(GZipMiddleware, minimum_size=4096, compresslevel=1)
    return app


def create_app(db: Database) -> FastAPI:
    app = create_api()
    app.state.db = db
    app.root_path = db.settings.path_prefix
    if app.root_path:
        app.add_middleware(_create_prefix_middleware, app.root_path)
    static_files.serve_ui(app, db.settings.path_prefix)
    return app


def _create_prefix_middleware(app: ASGIApp, prefix: str) -> ASGIApp:
    """Restore a path prefix that a reverse proxy has stripped. Mounts and redirects depend on it."""

    async def restore_prefix(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not f"{scope['path']}/".startswith(f"{prefix}/"):
            scope["path"] = prefix + scope["path"]
        await app(scope, receive, send)

    return restore_prefix


def create_status_app(db: Database) -> FastAPI:
    """Create the application of a worker-only replica, which serves only /healthz."""
    app = _create_base_app()
    app.state.db = db
    app.include_router(healthz.router)
    return app


def _build_error_response(status_code: int, detail: str, errors: list[InputError]) -> Response:
    body: dict[str, object] = {"detail": detail}
    if errors != [InputError(None, detail)]:
        body["errors"] = [error._asdict() for error in errors]
    # An error can quote a lone surrogate from the request, which json.dumps escapes and UTF-8 cannot encode.
    return Response(json.dumps(body), status_code, RETRY_AFTER_HEADERS.get(status_code), media_type="application/json")


async def _handle_dagwatch_error(_: Request, error: DagwatchError) -> Response:
    return _build_error_response(error.status, str(error), [InputError(error.field, error.message)])


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    errors = [describe_input_error(item) for item in error.errors()[:MAX_REPORTED_ERRORS]]
    return _build_error_response(422, describe_validation_error(error), errors)


async def _handle_database_error(request: Request, error: SQLAlchemyError) -> Response:
    if (translated_error := translate_database_error(error)) is None:
        raise error
    log.error("A request failed with a database error: %s", get_driver_message(error))
    return await _handle_dagwatch_error(request, translated_error)
