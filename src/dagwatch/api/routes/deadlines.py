"""Deadlines, estimated run end times, critical paths and bottlenecks."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import deadlines

router = ServiceRouter(prefix="/api/v1", tags=["deadlines"])

router.add_service("GET", "/deadlines", deadlines.list_deadlines)
router.add_service("POST", "/deadlines", deadlines.add_deadline)
router.add_service("PUT", "/deadlines", deadlines.save_deadline)
router.add_service("DELETE", "/deadlines", deadlines.remove_deadline, status_code=204)
router.add_service("GET", "/expected-ends", deadlines.list_expected_ends)
router.add_service("GET", "/critical-path", deadlines.get_critical_path)
router.add_service("GET", "/bottlenecks", deadlines.get_bottlenecks)
