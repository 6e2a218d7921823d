"""Exposes services as routes. A route's parameters, response model and security scope come from its service."""

import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Annotated, Any, get_origin
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.params import Security
from pydantic import BaseModel

from dagwatch.api.authentication import AuthenticatedPrincipal
from dagwatch.api.dependencies import Db, Now
from dagwatch.api.request_validation import describe_validation_error, reject_unknown_input
from dagwatch.domain.errors import DagwatchError, ForbiddenError
from dagwatch.services.access import Context, Service


class ServiceRouter(APIRouter):
    def add_service[Result](
        self,
        method: str,
        path: str,
        service: Service[..., Result],
        *,
        render: Callable[[Result], Response] | None = None,
        annotations: Mapping[str, Any] = {},
        **route_options: Any,
    ) -> None:
        """`render` replaces the JSON serialization of the result. `annotations` overrides how parameters are read."""

        def handle_request(call_service: Callable[..., Result], **arguments: Any) -> Result | Response:
            result = call_service(**arguments)
            return render(result) if render else result

        signature = inspect.signature(service.function)
        context_parameter, *service_parameters = signature.parameters.values()
        # This dependency is first, so 401 and 403 precede 422, and an unauthorized upload is not read.
        security = Security(_create_authorizer(service, method), scopes=[service.permission], scope="function")
        parameters = [context_parameter.replace(name="call_service", annotation=Annotated[Any, security])]
        for parameter in service_parameters:
            annotation = annotations.get(parameter.name) or _annotate_location(parameter.annotation, method)
            parameters.append(parameter.replace(annotation=annotation))
        handle_request.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        handle_request.__name__, handle_request.__doc__ = service.function.__name__, service.function.__doc__
        handle_request.service = service  # type: ignore[attr-defined]
        self.add_api_route(path, handle_request, methods=[method], **route_options)


def _annotate_location(annotation: Any, method: str) -> Any:
    """Read a dataclass, a tuple, and the model of a GET request from the query string instead of the body."""
    if is_dataclass(annotation) or (method == "GET" and isinstance(annotation, type(BaseModel))):
        return Annotated[annotation, Depends(_create_async_constructor(annotation))]
    if get_origin(getattr(annotation, "__origin__", None)) is tuple:
        return Annotated[annotation, Query()]
    return annotation


def _create_async_constructor(model: Any) -> Callable[..., Any]:
    """FastAPI would call the class itself in a worker thread, which takes longer than constructing it."""

    async def construct_model(**fields: Any) -> Any:
        return model(**fields)

    construct_model.__signature__ = inspect.signature(model)  # type: ignore[attr-defined]
    return construct_model


async def _read_team_header(request: Request) -> str | None:
    """The UI's team switcher sends this header with every request, so a route without teams ignores it."""
    return unquote(request.headers.get("dagwatch-team", "")) or None


async def _read_team_parameter(
    request: Request, team: Annotated[str | None, Query(description="Return only this team's part")] = None
) -> str | None:
    return team or await _read_team_header(request)


def _create_authorizer(service: Service[..., Any], method: str) -> Callable[..., AsyncIterator[Callable[..., Any]]]:
    read_team = _read_team_parameter if service.per_team and method == "GET" else _read_team_header

    async def authorize_request(
        request: Request,
        caller: AuthenticatedPrincipal,
        db: Db,
        now: Now,
        team: Annotated[str | None, Depends(read_team)],
    ) -> AsyncIterator[Callable[..., Any]]:
        context, is_called = Context(db, caller, now, team), False

        def call_service(**arguments: Any) -> Any:
            nonlocal is_called
            is_called = True
            return service(context, **arguments)

        try:
            caller.require_permission(service.permission, per_team=service.per_team)
            await reject_unknown_input(request)
            yield call_service
        except Exception as error:
            is_forbidden_preview = request.method == "POST" and isinstance(error, ForbiddenError)
            if not is_called and (service.audit or is_forbidden_preview):
                reason = (
                    DagwatchError(describe_validation_error(error))
                    if isinstance(error, RequestValidationError)
                    else error
                )
                await run_in_threadpool(service.record_rejection, context, await _read_raw_values(request), reason)
            raise

    return authorize_request


async def _read_raw_values(request: Request) -> dict[str, Any]:
    values = {**request.query_params, **request.path_params}
    if request.scope["route"].body_field:
        with suppress(ValueError, TypeError, RecursionError):
            values |= await request.json()
    return values
