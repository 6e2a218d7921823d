"""Silences and maintenance windows."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import silences

router = ServiceRouter(prefix="/api/v1", tags=["incidents"])

router.add_service("GET", "/silences", silences.list_silences)
router.add_service("POST", "/silences", silences.add_silence)
router.add_service("DELETE", "/silences/{silence_id}", silences.end_silence, status_code=204)
