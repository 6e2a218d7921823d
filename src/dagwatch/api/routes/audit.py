"""The audit log."""

from itertools import batched

from fastapi.responses import StreamingResponse

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import audit

MEDIA_TYPES = {"csv": "text/csv", "json": "application/json"}


def _render_export(export: audit.AuditExport) -> StreamingResponse:
    # Each chunk of the response costs a switch to a worker thread.
    chunks = map("".join, batched(export.chunks, 1000, strict=False))
    headers = {"Content-Disposition": f'attachment; filename="audit-log.{export.format}"'}
    return StreamingResponse(chunks, media_type=MEDIA_TYPES[export.format], headers=headers)


router = ServiceRouter(prefix="/api/v1", tags=["people"])

router.add_service("GET", "/audit", audit.list_audit_entries)
router.add_service("GET", "/audit/actions", audit.list_audit_actions)
router.add_service(
    "GET",
    "/audit/export",
    audit.export_audit_entries,
    render=_render_export,
    response_model=None,
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
