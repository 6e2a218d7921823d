"""Holiday calendars."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import holiday_calendars

router = ServiceRouter(prefix="/api/v1", tags=["holiday calendars"])

router.add_service("GET", "/holiday-calendars", holiday_calendars.list_calendars)
router.add_service("POST", "/holiday-calendars", holiday_calendars.add_calendar)
router.add_service("PUT", "/holiday-calendars", holiday_calendars.save_calendar)
router.add_service("DELETE", "/holiday-calendars", holiday_calendars.remove_calendar, status_code=204)
