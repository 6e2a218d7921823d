"""DAGs, tasks, runs and tries."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import catalog

router = ServiceRouter(prefix="/api/v1", tags=["catalog"])

router.add_service("GET", "/overview", catalog.get_overview)
router.add_service("GET", "/import-errors", catalog.list_import_errors)
router.add_service("GET", "/dags", catalog.list_dags)
router.add_service("GET", "/dag-facets", catalog.get_dag_facets)
router.add_service("GET", "/dag", catalog.get_dag)
router.add_service("GET", "/dag-code", catalog.get_dag_code)
router.add_service("GET", "/tasks", catalog.list_tasks)
router.add_service("GET", "/runs", catalog.list_runs)
router.add_service("GET", "/run", catalog.get_run)
router.add_service("GET", "/grid", catalog.get_grid)
router.add_service("GET", "/run-tasks", catalog.list_run_tasks)
router.add_service("GET", "/task-instances", catalog.list_task_instances)
