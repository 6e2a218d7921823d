"""Sources (the monitored Airflow deployments) and their task logs."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import sources

router = ServiceRouter(prefix="/api/v1", tags=["sources"])

router.add_service("GET", "/sources", sources.list_sources)
router.add_service("GET", "/sources/one", sources.get_source)
router.add_service("POST", "/sources", sources.add_source, status_code=201)
router.add_service("PATCH", "/sources", sources.edit_source)
router.add_service("DELETE", "/sources", sources.remove_source, status_code=204)
router.add_service("DELETE", "/sources/dead-letters", sources.discard_dead_letters)
router.add_service("DELETE", "/sources/invalid-inputs", sources.reset_invalid_inputs, status_code=204)
router.add_service("POST", "/sources/test", sources.probe_source)
router.add_service("POST", "/sources/sync", sources.request_sync, status_code=202)
router.add_service("POST", "/sources/token", sources.create_push_token, status_code=201)
router.add_service("GET", "/log", sources.get_task_log)
