"""For test helpers that call several routes with the same default parameters."""

from functools import cache

from dagwatch.api.app import create_api


@cache
def _load_paths():
    return create_api().openapi()["paths"]


def select_parameters(route, **parameters):
    """Return the `parameters` that GET /api/v1/`route` accepts."""
    names = {parameter["name"] for parameter in _load_paths()[f"/api/v1/{route}"]["get"].get("parameters", ())}
    return {name: value for name, value in parameters.items() if name in names}
