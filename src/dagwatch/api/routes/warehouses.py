"""Warehouses, and the queries that tasks ran."""

from io import BytesIO
from typing import Annotated

from fastapi import Depends

from dagwatch.api.request_body import MAX_BODY_BYTES, RawBody
from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import warehouses


async def _read_uploaded_files(body: RawBody) -> list[BytesIO]:
    return [BytesIO(body)]


UploadedFiles = Annotated[list[BytesIO], Depends(_read_uploaded_files, scope="function")]

router = ServiceRouter(prefix="/api/v1", tags=["warehouses"])

router.add_service("GET", "/warehouses", warehouses.list_warehouses)
router.add_service("GET", "/warehouses/one", warehouses.get_warehouse)
router.add_service("POST", "/warehouses", warehouses.add_warehouse, status_code=201)
router.add_service("PUT", "/warehouses", warehouses.edit_warehouse)
router.add_service("DELETE", "/warehouses", warehouses.remove_warehouse, status_code=204)
router.add_service("POST", "/warehouses/test", warehouses.probe_warehouse)
router.add_service("POST", "/warehouses/read", warehouses.poll_warehouse)
router.add_service(
    "POST",
    "/warehouses/import",
    warehouses.import_history,
    annotations={"files": UploadedFiles},
    max_body_size=MAX_BODY_BYTES,
)
router.add_service("GET", "/warehouses/unmatched", warehouses.list_unmatched_tags)
router.add_service("GET", "/warehouses/unparsed", warehouses.list_unparsed_queries)
router.add_service("GET", "/task-queries", warehouses.list_task_queries)
