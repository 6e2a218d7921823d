"""Deploys: the files and versions of a source that changed together."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import deploys

router = ServiceRouter(prefix="/api/v1", tags=["incidents"])

router.add_service("GET", "/deploys/{deploy_id}", deploys.get_deploy)
