"""Deploys: the files and versions of a source that changed together."""

from typing import Annotated

from pydantic import StringConstraints

from dagwatch.alerts.changes.deploys import DEPLOY_ID_PATTERN, Deploy, load_deploy
from dagwatch.services.access import Context, service


@service("can_view_pipelines", per_team=True)
def get_deploy(context: Context, deploy_id: Annotated[str, StringConstraints(pattern=DEPLOY_ID_PATTERN)]) -> Deploy:
    """Return what a deploy changed, and the incidents that followed it."""
    with context.db.read() as conn:
        return load_deploy(conn, context.scope, deploy_id, context.now)
