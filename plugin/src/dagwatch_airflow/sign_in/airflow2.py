"""The security manager for Airflow 2. Enable it with one line in webserver_config.py:

    from dagwatch_airflow.sign_in.airflow2 import SECURITY_MANAGER_CLASS

Permissions are derived from the policy on each request. No role in the Airflow database is read or changed.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from airflow import settings
from flask import Response, before_render_template, current_app, g, jsonify, redirect, request, session
from flask_appbuilder import expose  # type: ignore[import-not-found]
from flask_appbuilder.const import AUTH_DB  # type: ignore[import-not-found]
from flask_appbuilder.security.views import AuthView  # type: ignore[import-not-found]
from flask_login import current_user  # type: ignore[import-not-found]
from sqlalchemy.exc import IntegrityError

from dagwatch_airflow.agent.database import fetch_rows
from dagwatch_airflow.sign_in import airflow2_scope as scope
from dagwatch_airflow.sign_in import authorization_code as flow
from dagwatch_airflow.sign_in.fab_permissions import METHOD_BY_ACTION, get_fab_permissions
from dagwatch_airflow.sign_in.identity_client import KEY_HEADER, TOKEN_PREFIX, AuthError, Identity, IdentityClient
from dagwatch_airflow.sign_in.policy import Grants
from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

if AIRFLOW_VERSION_INFO >= (2, 9):
    from airflow.providers.fab.auth_manager.security_manager.override import FabAirflowSecurityManagerOverride as Base
elif AIRFLOW_VERSION_INFO >= (2, 8):
    from airflow.auth.managers.fab.security_manager.override import FabAirflowSecurityManagerOverride as Base
else:
    from airflow.www.security import AirflowSecurityManager as Base

_SUBJECT_SESSION_KEY = "dagwatch_subject"
_API_PATHS = ("/api/", "/auth/fab/")
_PUBLIC_PATHS = ("/static/", "/health", "/api/v1/health", "/api/v1/version", "/api/v1/openapi.", "/api/v1/ui")


class User:
    """Implements the interface of FAB's user model for a Dagwatch identity."""

    is_active = active = is_authenticated = True
    is_anonymous = False
    roles = ()
    last_name = email = ""

    def __init__(self, identity: Identity, row_id: int) -> None:
        self.id = row_id
        self.username = self.first_name = identity.name
        self.grants = scope.restrict_to_request(identity.grants)
        self.perms = get_fab_permissions(self.grants, request.endpoint, is_list=scope.is_list_request())

    def get_id(self) -> int:
        return self.id

    def get_name(self) -> str:
        return self.username

    get_full_name = __str__ = get_name


class DagwatchAuthView(AuthView):  # type: ignore[misc]
    @expose("/login/")  # type: ignore[untyped-decorator]
    def login(self) -> Any:
        # Airflow also redirects an authenticated user here after denying access to a page.
        if current_user.is_authenticated:
            return redirect(self.appbuilder.get_url_for_index)
        verifier = request.cookies.get(flow.VERIFIER_COOKIE)
        client, next_url = self.appbuilder.sm.identity_client, request.args.get("next", "")
        return self._build_response(flow.redirect_to_login(client, _get_base_path(), next_url, verifier))

    @expose("/auth/dagwatch")  # type: ignore[untyped-decorator]
    def handle_callback(self) -> Any:
        code, state = request.args.get("code", ""), request.args.get("state", "")
        verifier = request.cookies.get(flow.VERIFIER_COOKIE)
        client = self.appbuilder.sm.identity_client
        return self._build_response(flow.handle_callback(client, _get_base_path(), code, state, verifier))

    @expose("/logout/", methods=["POST"] if AIRFLOW_VERSION_INFO >= (2, 10) else ["GET", "POST"])  # type: ignore[untyped-decorator]
    def logout(self) -> Any:
        session.pop(_SUBJECT_SESSION_KEY, None)
        return self._build_response(flow.render_signed_out_page(_get_base_path()))

    def _build_response(self, flow_response: flow.FlowResponse) -> Any:
        response = Response(flow_response.html, flow_response.status, flow_response.headers)
        if flow_response.verifier:
            is_secure = request.is_secure or current_app.config["SESSION_COOKIE_SECURE"]
            options: Any = {"path": _get_base_path(), "secure": is_secure, "httponly": True, "samesite": "Lax"}
            response.set_cookie(flow.VERIFIER_COOKIE, flow_response.verifier, flow.COOKIE_LIFETIME_S, **options)
        if flow_response.identity:
            self.appbuilder.sm._rotate_session_id()
            session[_SUBJECT_SESSION_KEY] = flow_response.identity.subject
            # Airflow 2.5 has already flashed "Access is Denied" for the page that redirected to the login.
            session.pop("_flashes", None)
        return response


class DagwatchSecurityManager(Base):  # type: ignore[misc]
    auth_type = AUTH_DB
    auth_user_registration = False
    authdbview = DagwatchAuthView

    def __init__(self, appbuilder: Any) -> None:
        super().__init__(appbuilder)
        self.identity_client = IdentityClient()
        self.lm.request_loader(self.load_user)
        # Anonymous users have no permissions, regardless of AUTH_ROLE_PUBLIC.
        attributes = {"roles": (), "perms": frozenset(), "grants": Grants()}
        self.lm.anonymous_user = type("AnonymousUser", (self.lm.anonymous_user,), attributes)
        appbuilder.get_app.before_request(_authorize_api_request)
        appbuilder.get_app.after_request(_preserve_next_url)
        before_render_template.connect(scope.filter_page, appbuilder.get_app)
        if AIRFLOW_VERSION_INFO >= (2, 8):
            from airflow.www.extensions.init_auth_manager import get_auth_manager

            # FAB's implementation reads roles from the database, and does not call the security manager.
            get_auth_manager().get_permitted_dag_ids = scope.get_permitted_dag_ids

    def load_user(self, _: object) -> User | None:
        """Returns the user of the current request. Sessions and passwords of Airflow's own users are ignored."""
        if request.path.startswith(_PUBLIC_PATHS):
            return None
        try:
            if token := _get_request_token():
                identity = self.identity_client.get_by_token(token)
            elif _SUBJECT_SESSION_KEY in session:
                identity = self.identity_client.get_by_subject(session[_SUBJECT_SESSION_KEY])
            else:
                return None
        except AuthError as error:
            g.dagwatch_auth_error = error
            return None
        return User(identity, self._ensure_user_row(identity.name))

    def auth_user_db(self, username: str, password: str) -> Any:
        """The basic_auth backend calls this after `load_user` has processed the same header."""
        return current_user._get_current_object() if current_user.is_authenticated else None

    def _ensure_user_row(self, name: str) -> int:
        """Returns the id of the user row that Airflow's notes reference. With no role or password, it cannot log in."""
        users, username = self.user_model.__table__, f"dagwatch:{name}".lower()
        query = users.select().where(users.c.username == username)
        if not (user_rows := fetch_rows(query)):
            row = {"username": username, "email": username, "first_name": name[:64], "last_name": "(Dagwatch)"}
            with suppress(IntegrityError), settings.engine.begin() as connection:
                connection.execute(users.insert().values(**row, active=False, created_by_fk=None, changed_by_fk=None))
            user_rows = fetch_rows(query)
        return int(user_rows[0].id)

    if AIRFLOW_VERSION_INFO < (2, 8):
        # The base implementations of these two methods read roles from the database.

        def get_accessible_dag_ids(self, user: Any, user_actions: Any = None, session: Any = None) -> set[str]:
            return scope.get_permitted_dag_ids(methods=[METHOD_BY_ACTION[action] for action in user_actions or ()])

        def get_user_menu_access(self, menu_names: list[str] | None = None) -> set[str]:
            return {name for name in menu_names or [] if ("menu_access", name) in current_user.perms}


SECURITY_MANAGER_CLASS = DagwatchSecurityManager


def _get_base_path() -> str:
    return f"{request.script_root}/"


def _get_request_token() -> str | None:
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    password = request.authorization.password if scheme.lower() == "basic" and request.authorization else ""
    token: str = request.headers.get(KEY_HEADER) or password or bearer.strip()
    # Any other credential may be intended for a proxy in front of Airflow.
    return token if token.startswith(TOKEN_PREFIX) else None


def _preserve_next_url(response: Response) -> Response:
    """Airflow 2.5 decodes the `next` URL, which turns the plus sign in a run id into a space."""
    login_path = f"{_get_base_path()}login/"
    if request.method == "GET" and urlsplit(response.headers.get("Location", "")).path == login_path:
        next_url = f"{quote(request.script_root + request.path)}?{request.query_string.decode('latin-1')}"
        response.headers["Location"] = f"{login_path}?{urlencode({'next': next_url})}"
    return response


def _authorize_api_request() -> Any:
    """Other API auth backends, such as Kerberos, would authenticate Airflow's own users with their stored roles."""
    if not request.path.startswith(_API_PATHS) or request.path.startswith(_PUBLIC_PATHS):
        return None
    if not current_user.is_authenticated:
        message = "Airflow uses Dagwatch sign-in. Send a Dagwatch API token as bearer or password."
        error = g.get("dagwatch_auth_error", AuthError(401, message))
    elif request.path.startswith("/api/experimental"):
        error = AuthError(403, "The experimental API is disabled, because it does not check permissions.")
    else:
        return None
    return jsonify(status=error.status, title="Rejected", detail=str(error)), error.status
