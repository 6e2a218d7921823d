"""Checks every service, so that a new one cannot omit authorization or auditing."""

import importlib
import inspect
import pkgutil
from datetime import UTC, datetime

import pytest
from fastapi.routing import APIRoute

from dagwatch import services
from dagwatch.api import routes
from dagwatch.auth.audit_search import AuditFilter, list_entries
from dagwatch.auth.principals import Principal
from dagwatch.domain.errors import ForbiddenError
from dagwatch.domain.permissions import PERMISSIONS
from dagwatch.services.access import Context, Service

# Stored in the audit logs of release 0.1.0.
RELEASED_ACTIONS = """
    acknowledge incident, add alias, add channel, add deadline, add route, add silence, add source, add warehouse,
    apply settings, change metric settings, change person, clear, connect odd platform, create push token, create token,
    delete pipeline, disconnect odd platform, edit source, edit warehouse, end silence, import history, invite person,
    mark, note incident, pause, read warehouse, remove alias, remove channel, remove deadline, remove group,
    remove route, remove source, remove warehouse, rerun incident, reset password, resolve incident, retry delivery,
    revoke token, rotate key, save channel, save deadline, save group, save route, silence incident, stop, sync source,
    test channel, test source, test warehouse, trigger
"""


def import_modules(package):
    return [importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)]


PUBLIC_FUNCTIONS = [
    member
    for module in import_modules(services)
    if module is not services.access
    for name, member in inspect.getmembers(module)
    if isinstance(member, Service) or inspect.isfunction(member)
    if member.__module__ == module.__name__ and not name.startswith("_")
]


def test_every_public_function_is_a_service():
    assert len(PUBLIC_FUNCTIONS) > 100
    assert [function for function in PUBLIC_FUNCTIONS if not isinstance(function, Service)] == []


def test_every_service_rejects_a_caller_without_its_permission_and_audits_a_rejected_change(db):
    actions = set()
    for service in PUBLIC_FUNCTIONS:
        actor, lower_permissions = service.__name__, PERMISSIONS[: PERMISSIONS.index(service.permission)]
        context = Context(db, Principal(actor, lower_permissions), datetime.now(UTC))
        arguments = [None] * (service.function.__code__.co_argcount - 1)
        with pytest.raises(ForbiddenError, match=service.permission):
            service(context, *arguments)
        with db.read() as conn:
            entries = list_entries(conn, AuditFilter(actor=actor), None, 10).items
        expected_results = [f"refused: This needs the permission {service.permission}."] if service.audit else []
        assert [entry.result for entry in entries] == expected_results, actor
        actions |= {entry.action for entry in entries}
    assert actions >= {action.strip() for action in RELEASED_ACTIONS.split(",")}


def test_every_route_that_requires_a_permission_is_a_service_with_that_permission(app):
    services_by_route = {
        (method.lower(), route.path): route.endpoint.service
        for module in import_modules(routes)
        for route in module.router.routes
        if isinstance(route, APIRoute) and hasattr(route.endpoint, "service")
        for method in route.methods
    }
    permissions_by_route = {
        (method, path): scope
        for path, operations in app.openapi()["paths"].items()
        for method, operation in operations.items()
        for requirement in operation.get("security", [])
        for scope in requirement["token"]
        if scope in PERMISSIONS
    }
    assert len(permissions_by_route) > 100
    assert permissions_by_route == {route: service.permission for route, service in services_by_route.items()}
    for (method, path), service in services_by_route.items():
        assert bool(service.audit) == (method != "get" and not path.endswith("/preview")), (method, path)
