"""Incidents, and the actions on them."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import incidents

router = ServiceRouter(prefix="/api/v1", tags=["incidents"])

router.add_service("GET", "/incidents", incidents.list_incidents)
router.add_service("GET", "/alerting-dags", incidents.list_alerting_dags)
router.add_service("GET", "/incidents/{incident_id}", incidents.get_incident)
router.add_service("GET", "/incidents/{incident_id}/alerts", incidents.list_incident_alerts)
router.add_service("GET", "/incidents/{incident_id}/timeline", incidents.list_incident_timeline)
router.add_service("GET", "/incidents/{incident_id}/assignees", incidents.list_incident_assignees)
router.add_service("POST", "/incidents/{incident_id}/acknowledge", incidents.acknowledge_incident)
router.add_service("POST", "/incidents/{incident_id}/assign", incidents.assign_incident)
router.add_service("POST", "/incidents/{incident_id}/snooze", incidents.snooze_incident)
router.add_service("POST", "/incidents/{incident_id}/notes", incidents.add_incident_note)
router.add_service("POST", "/incidents/{incident_id}/silence", incidents.silence_incident)
router.add_service("POST", "/incidents/{incident_id}/resolve", incidents.resolve_incident)
