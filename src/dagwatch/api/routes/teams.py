"""Teams, and the DAGs that they own."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import teams

router = ServiceRouter(prefix="/api/v1/teams", tags=["teams"])

router.add_service("GET", "", teams.list_teams)
router.add_service("POST", "", teams.add_team, status_code=204)
router.add_service("PUT", "", teams.save_team)
router.add_service("DELETE", "", teams.remove_team)
router.add_service("PUT", "/escalation", teams.save_escalation_policy, status_code=204)
router.add_service("POST", "/preview", teams.preview_team)
router.add_service("GET", "/unowned-dags", teams.list_unowned_dags)
