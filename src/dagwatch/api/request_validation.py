"""Rejects unknown query parameters and body fields, which FastAPI would ignore."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

from fastapi import Request
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.params import Query
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError

from dagwatch.api.request_body import RawBody
from dagwatch.domain.validation_messages import get_validation_message

MAX_REPORTED_ERRORS = 10
# These requests follow another project's specification, which lets the sender add fields and parameters.
EXTENSIBLE_PATHS = frozenset(
    {
        "/api/v1/lineage",
        "/api/v1/lineage/batch",
        "/ingestion/datasources",
        "/ingestion/entities",
        "/odd/{token}/ingestion/datasources",
        "/odd/{token}/ingestion/entities",
        "/auth/oidc/callback",
    }
)


@dataclass(frozen=True)
class _RouteInput:
    query_names: list[str]
    # None if the route has no JSON body.
    body_adapter: TypeAdapter[Any] | None
    reads_raw_body: bool


_inputs_by_endpoint: dict[object, _RouteInput] = {}


async def reject_unknown_input(request: Request) -> None:
    route = request.scope["route"]
    if route.path in EXTENSIBLE_PATHS:
        return
    if route.endpoint not in _inputs_by_endpoint:
        _inputs_by_endpoint[route.endpoint] = _inspect_route(route)
    route_input = _inputs_by_endpoint[route.endpoint]
    hint = f"This route accepts {', '.join(route_input.query_names) or 'no query parameters'}"
    errors: list[dict[str, Any]] = [
        {"loc": ("query", name), "msg": f"unknown query parameter. {hint}"}
        for name in request.query_params
        if name not in route_input.query_names
    ]
    if not route_input.reads_raw_body and await request.body():
        # FastAPI reports a malformed body.
        with suppress(ValueError, RecursionError):
            paths = _find_unknown_fields(route_input.body_adapter, await request.json())
            errors += [{"loc": ("body", *path), "msg": "unknown field"} for path in paths]
    if errors:
        raise RequestValidationError(errors)


def describe_validation_error(error: RequestValidationError) -> str:
    # FastAPI's default response echoes the input, including passwords.
    messages = (
        f"{'.'.join(map(str, item['loc'][1:]))[:200] or 'body'}: {get_validation_message(item)}"
        for item in error.errors()[:MAX_REPORTED_ERRORS]
    )
    return "; ".join(messages).encode(errors="replace").decode()


def _find_unknown_fields(adapter: TypeAdapter[Any] | None, body: object) -> list[tuple[int | str, ...]]:
    if adapter is None:
        return [(name,) for name in body] if isinstance(body, dict) else []
    try:
        adapter.validate_python(body, extra="forbid")
    except ValidationError as error:
        return [item["loc"] for item in error.errors() if item["type"] == "extra_forbidden"]
    return []


def _inspect_route(route: APIRoute) -> _RouteInput:
    return _RouteInput(
        query_names=[field.alias for field in get_flat_params(route.dependant) if isinstance(field.field_info, Query)],
        body_adapter=TypeAdapter(route.body_field.field_info.annotation or Any) if route.body_field else None,
        reads_raw_body=get_args(RawBody)[1].dependency in _iter_dependencies(route.dependant),
    )


def _iter_dependencies(dependant: Dependant) -> Iterator[object]:
    for dependency in dependant.dependencies:
        yield dependency.call
        yield from _iter_dependencies(dependency)
