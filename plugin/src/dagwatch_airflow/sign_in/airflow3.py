"""Airflow 3's auth manager: [core] auth_manager = dagwatch_airflow.sign_in.airflow3.DagwatchAuthManager"""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

from airflow.api_fastapi.auth.managers.base_auth_manager import COOKIE_NAME_JWT_TOKEN, BaseAuthManager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.configuration import conf
from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, JSONResponse

from dagwatch_airflow.sign_in import authorization_code as flow
from dagwatch_airflow.sign_in.dag_files import list_sibling_dag_ids
from dagwatch_airflow.sign_in.identity_client import KEY_HEADER, TOKEN_PREFIX, AuthError, Identity, IdentityClient
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

# The policy resource for each item of Airflow's menu.
MENU_RESOURCES = {
    "ASSETS": "asset",
    "AUDIT_LOG": "audit_log",
    "CONFIG": "configuration",
    "CONNECTIONS": "connection",
    "DAGS": "dag",
    "DAG_BUNDLES": "dag_bundles",
    "DEADLINES": "run",
    "DOCS": "docs",
    "JOBS": "jobs",
    "PLUGINS": "plugins",
    "POOLS": "pool",
    "PROVIDERS": "providers",
    "REQUIRED_ACTIONS": "hitl_detail",
    "VARIABLES": "variable",
    "XCOMS": "xcom",
}
_BACKFILL_PATHS = ("/api/v2/backfills", "/ui/backfills")


class User(BaseUser):  # type: ignore[misc]
    def __init__(self, identity: Identity) -> None:
        self.identity = identity

    def get_id(self) -> str:
        return self.identity.name

    def get_name(self) -> str:
        return self.identity.name

    def can_access(self, resource: str, method: str = "GET") -> bool:
        return self.identity.grants.can_access_all(resource, str(method))


class DagwatchAuthManager(BaseAuthManager):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.identity_client = IdentityClient()
        self.base_path = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + "/"

    def serialize_user(self, user: User) -> dict[str, Any]:
        return {"sub": user.identity.name, "dagwatch": user.identity.subject}

    def deserialize_user(self, token: dict[str, Any]) -> User:
        return User(Identity(token["dagwatch"], token["sub"]))

    async def get_user_from_token(self, token: str) -> User:
        """Loads the permissions once per request, so that no authorization check blocks Airflow's event loop."""
        try:
            if token.startswith(TOKEN_PREFIX):
                return User(await run_in_threadpool(self.identity_client.get_by_token, token))
            user: User = await super().get_user_from_token(token)
            return User(await run_in_threadpool(self.identity_client.get_by_subject, user.identity.subject))
        except AuthError as error:
            raise HTTPException(error.status, str(error)) from None

    def get_url_login(self, **_: Any) -> str:
        return f"{self.base_path}auth/login"

    def get_url_logout(self) -> str:
        return f"{self.base_path}auth/signed-out"

    def get_fastapi_app(self) -> FastAPI:
        return _create_sign_in_app(self)

    def get_fastapi_middlewares(self) -> list[tuple[Any, dict[str, Any]]]:
        return [(AuthMiddleware, {})]

    def is_authorized_dag(
        self, *, method: str, user: User, access_entity: Any = None, details: Any = None, **_: Any
    ) -> bool:
        grants, method = user.identity.grants, str(method)
        resource = access_entity.name.lower() if access_entity else "dag"
        # Without `details`, Airflow asks about every DAG, and skips its filter if the result is true.
        if details is None or not grants.get_team_dag_ids(resource, method):
            return grants.can_access_all(resource, method)
        if details.id:
            dag_ids = list_sibling_dag_ids(details.id) if resource == "code" else [details.id]
            return grants.can_access_dags(dag_ids, resource, method)
        # The request is for a list, or pauses DAGs by pattern. Airflow applies filter_authorized_dag_ids to both.
        return grants.can_list(resource) if method == "GET" else (resource, method) == ("dag", "PUT")

    def is_authorized_view(self, *, access_view: Any, user: User, **_: Any) -> bool:
        return user.identity.grants.can_list(access_view.name.lower())

    def is_authorized_asset(self, *, method: str, user: User, **_: Any) -> bool:
        return user.can_access("asset", method)

    def is_authorized_asset_alias(self, *, method: str, user: User, **_: Any) -> bool:
        return user.can_access("asset_alias", method)

    def is_authorized_backfill(self, *, method: str, user: User, **_: Any) -> bool:
        return user.can_access("backfill", method)

    def is_authorized_configuration(self, *, method: str, user: User, **_: Any) -> bool:
        return user.can_access("configuration", method)

    def is_authorized_connection(self, *, method: str, user: User, **_: Any) -> bool:
        return user.can_access("connection", method)

    def is_authorized_pool(self, *, method: str, user: User, **_: Any) -> bool:
        return user.can_access("pool", method)

    def is_authorized_variable(self, *, method: str, user: User, **_: Any) -> bool:
        return user.can_access("variable", method)

    def is_authorized_custom_view(self, **_: Any) -> bool:
        return False

    def filter_authorized_dag_ids(self, *, dag_ids: set[str], user: User, method: str = "GET", **_: Any) -> set[str]:
        # The base implementation checks each DAG separately, in a thread pool.
        if user.can_access("dag", method):
            return dag_ids
        return dag_ids & user.identity.grants.get_team_dag_ids("dag", str(method))

    def filter_authorized_menu_items(self, menu_items: list[Any], *, user: User) -> list[Any]:
        return [item for item in menu_items if user.identity.grants.can_list(MENU_RESOURCES.get(item.name, ""))]


class AuthMiddleware:
    """ASGI middleware for what the auth manager interface does not cover: KEY_HEADER and backfill authorization."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        handler = self.app
        if scope["type"] == "http":
            if key := dict(scope["headers"]).get(KEY_HEADER.encode()):
                other_headers = [header for header in scope["headers"] if header[0] != b"authorization"]
                scope["headers"] = [*other_headers, (b"authorization", b"Bearer " + key)]
            try:
                await _authorize_backfill_request(scope)
            except HTTPException as error:
                handler = JSONResponse({"detail": error.detail}, error.status_code)
        await handler(scope, receive, send)


def add_missing_middleware(app: Any) -> Any:
    """Airflow 3.1.8 to 3.2 have no backfill hook and do not call get_fastapi_middlewares, so the plugin calls this."""
    has_backfill_hook = "is_authorized_backfill" in BaseAuthManager.__abstractmethods__
    return app if has_backfill_hook or hasattr(BaseAuthManager, "get_fastapi_middlewares") else AuthMiddleware(app)


async def _authorize_backfill_request(scope: dict[str, Any]) -> None:
    """Airflow's authorization call for a backfill is indistinguishable from that for a run."""
    # A proxy may or may not have stripped root_path.
    paths = (scope["path"], scope["path"].removeprefix(scope.get("root_path", "")))
    if any(path.startswith(_BACKFILL_PATHS) for path in paths):
        from airflow.api_fastapi.core_api.security import bearer_scheme, get_user

        request = Request(scope)
        user: User = await get_user(request, None, await bearer_scheme(request))
        if not user.can_access("backfill", request.method):
            # Airflow's UI stops polling a URL only if the error detail is exactly "Forbidden".
            raise HTTPException(403, "Forbidden")


def _create_sign_in_app(manager: DagwatchAuthManager) -> FastAPI:
    identity_client, base_path = manager.identity_client, manager.base_path

    def build_response(request: Request, flow_response: flow.FlowResponse) -> HTMLResponse:
        response = HTMLResponse(flow_response.html, flow_response.status, flow_response.headers)
        is_secure = request.url.scheme == "https" or conf.get("api", "base_url", fallback="").startswith("https:")
        cookie_options: dict[str, Any] = {"path": base_path, "secure": is_secure, "samesite": "lax"}
        if verifier := flow_response.verifier:
            response.set_cookie(flow.VERIFIER_COOKIE, verifier, flow.COOKIE_LIFETIME_S, httponly=True, **cookie_options)
        if flow_response.identity:
            # Airflow 3.0's UI reads this cookie from JavaScript.
            jwt = manager.generate_jwt(User(flow_response.identity))
            response.set_cookie(COOKIE_NAME_JWT_TOKEN, jwt, httponly=AIRFLOW_VERSION_INFO >= (3, 1), **cookie_options)
        return response

    def handle_login(request: Request, next: str = "") -> HTMLResponse:
        verifier = request.cookies.get(flow.VERIFIER_COOKIE)
        return build_response(request, flow.redirect_to_login(identity_client, base_path, next, verifier))

    def handle_callback(request: Request, code: str = "", state: str = "") -> HTMLResponse:
        verifier = request.cookies.get(flow.VERIFIER_COOKIE)
        return build_response(request, flow.handle_callback(identity_client, base_path, code, state, verifier))

    def handle_signed_out(request: Request) -> HTMLResponse:
        return build_response(request, flow.render_signed_out_page(base_path))

    def create_token(request: Request, password: str = Body("", embed=True)) -> dict[str, str]:
        """Serves clients that only support passwords. The password is a Dagwatch token, and is returned unchanged."""
        token = request.headers.get(KEY_HEADER) or password
        if not token.startswith(TOKEN_PREFIX):
            raise HTTPException(401, "Airflow uses Dagwatch sign-in. Send a Dagwatch API token as the password.")
        try:
            identity_client.get_by_token(token)
        except AuthError as error:
            raise HTTPException(error.status, str(error)) from None
        return {"access_token": token}

    app = FastAPI(openapi_url=None)
    app.add_api_route("/login", handle_login)
    app.add_api_route("/dagwatch", handle_callback)
    app.add_api_route("/signed-out", handle_signed_out)
    app.add_api_route("/token", create_token, methods=["POST"], status_code=201)
    return app
