"""The Prometheus scrape endpoint."""

from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import prometheus


def _render_exposition(content: bytes) -> PlainTextResponse:
    return PlainTextResponse(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)


router = ServiceRouter(tags=["status"])

router.add_service(
    "GET",
    "/metrics",
    prometheus.get_prometheus_metrics,
    render=_render_exposition,
    response_model=None,
    response_class=PlainTextResponse,
)
