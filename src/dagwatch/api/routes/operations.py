"""Operations on DAGs and runs."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import bulk_operations, operations

router = ServiceRouter(prefix="/api/v1", tags=["operations"])

router.add_service("POST", "/operations/trigger", operations.trigger_dag)
router.add_service("POST", "/operations/pause", operations.pause_dag)
router.add_service("POST", "/operations/clear/preview", operations.preview_clear)
router.add_service("POST", "/operations/clear", operations.clear_tasks)
router.add_service("POST", "/operations/mark/preview", operations.preview_mark)
router.add_service("POST", "/operations/mark", operations.mark_state)
router.add_service("POST", "/operations/stop", operations.stop_run)
router.add_service("GET", "/operations/stop", operations.get_stop_status)
router.add_service("POST", "/operations/delete", operations.delete_dag)
router.add_service("POST", "/operations/bulk/preview", bulk_operations.preview_bulk_operation)
router.add_service("POST", "/operations/bulk", bulk_operations.start_bulk_operation, status_code=202)
router.add_service("GET", "/operations/bulk", bulk_operations.list_bulk_operations)
router.add_service("GET", "/operations/bulk/{operation_id}", bulk_operations.get_bulk_operation)
router.add_service("POST", "/operations/bulk/{operation_id}/cancel", bulk_operations.cancel_bulk_operation)
router.add_service("GET", "/incidents/{incident_id}/rerun/preview", operations.preview_rerun)
router.add_service("GET", "/incidents/{incident_id}/rerun", operations.get_rerun)
router.add_service("POST", "/incidents/{incident_id}/rerun", operations.rerun_incident)
router.add_service("GET", "/mapped-task-link", operations.get_mapped_task_link)
router.add_service("GET", "/timeout-advice", operations.list_timeout_recommendations)
