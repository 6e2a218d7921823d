"""Lineage graph queries and dataset aliases."""

import msgspec
from fastapi import Response

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import lineage


def _render_json(content: object) -> Response:
    # Bypass pydantic: validating thousands of nodes would take longer than the query.
    return Response(msgspec.json.encode(content), media_type="application/json")


def _render_impact_csv(text: str) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="impact.csv"'}
    # The byte order mark makes Excel read UTF-8.
    return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=headers)


router = ServiceRouter(prefix="/api/v1/lineage", tags=["lineage"])

router.add_service("GET", "/graph", lineage.get_lineage_graph, render=_render_json)
router.add_service("GET", "/explore", lineage.explore_lineage, render=_render_json)
router.add_service("GET", "/search", lineage.search_lineage)
router.add_service("GET", "/evidence", lineage.list_edge_evidence)
router.add_service("GET", "/changes", lineage.list_lineage_changes)
router.add_service("GET", "/broken-links", lineage.list_unresolved_dependencies)
router.add_service("GET", "/dataset", lineage.get_dataset)
router.add_service("GET", "/job", lineage.get_job)
router.add_service("GET", "/column", lineage.trace_column)
router.add_service("GET", "/impact", lineage.get_impact)
router.add_service(
    "GET",
    "/impact.csv",
    lineage.export_impact,
    render=_render_impact_csv,
    response_model=None,
    response_class=Response,
    responses={200: {"content": {"text/csv": {}}}},
)
router.add_service("GET", "/aliases", lineage.list_aliases)
router.add_service("POST", "/aliases", lineage.add_alias, status_code=201)
router.add_service("DELETE", "/aliases", lineage.remove_alias, status_code=204)
