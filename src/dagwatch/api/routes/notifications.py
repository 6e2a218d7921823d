"""Notification channels, routes and deliveries."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import notifications

router = ServiceRouter(prefix="/api/v1", tags=["notifications"])

router.add_service("GET", "/channels", notifications.list_channels)
router.add_service("POST", "/channels", notifications.add_channel)
router.add_service("PUT", "/channels", notifications.save_channel)
router.add_service("DELETE", "/channels", notifications.remove_channel, status_code=204)
router.add_service("POST", "/channels/test", notifications.send_test_message, status_code=204)
router.add_service("GET", "/routes", notifications.list_routes)
router.add_service("POST", "/routes", notifications.add_route, status_code=204)
router.add_service("PUT", "/routes", notifications.save_route, status_code=204)
router.add_service("DELETE", "/routes", notifications.remove_route, status_code=204)
router.add_service("GET", "/deliveries", notifications.list_deliveries)
router.add_service("POST", "/deliveries/{delivery_id}/retry", notifications.retry_delivery, status_code=204)
