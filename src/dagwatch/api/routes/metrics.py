"""Metric charts, metric settings, and previews of the alerts that a setting would have raised."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import metrics

router = ServiceRouter(prefix="/api/v1", tags=["metrics"])

router.add_service("GET", "/metrics", metrics.get_metric_charts)
router.add_service("GET", "/metric-settings", metrics.get_metric_settings)
router.add_service("GET", "/metric-settings/all", metrics.list_metric_settings)
router.add_service("PUT", "/metric-settings", metrics.save_metric_settings)
router.add_service("POST", "/metric-settings/preview", metrics.preview_metric_settings)
