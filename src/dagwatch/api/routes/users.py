"""Users, groups and API tokens."""

from dagwatch.api.service_router import ServiceRouter
from dagwatch.services import users

router = ServiceRouter(prefix="/api/v1", tags=["people"])

router.add_service("GET", "/people", users.list_users)
router.add_service("POST", "/people", users.invite_user, status_code=201)
router.add_service("PATCH", "/people", users.update_user, status_code=204)
router.add_service("POST", "/people/reset", users.reset_password)
router.add_service("GET", "/groups", users.list_groups)
router.add_service("POST", "/groups", users.add_group, status_code=204)
router.add_service("PUT", "/groups", users.save_group, status_code=204)
router.add_service("DELETE", "/groups", users.remove_group, status_code=204)
router.add_service("GET", "/tokens", users.list_tokens)
router.add_service("POST", "/tokens", users.create_token, status_code=201)
router.add_service("DELETE", "/tokens", users.revoke_token, status_code=204)
