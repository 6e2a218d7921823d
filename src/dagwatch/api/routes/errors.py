"""The causes of failed tries, and text search."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import errors

router = ServiceRouter(prefix="/api/v1", tags=["errors"])

router.add_service("GET", "/errors", errors.list_failed_tries)
router.add_service("GET", "/errors/causes", errors.list_causes)
router.add_service("GET", "/errors/cause", errors.get_cause)
router.add_service("GET", "/errors/dags", errors.list_failed_dag_ids)
router.add_service("GET", "/errors/search", errors.search_tasks_and_notes)
