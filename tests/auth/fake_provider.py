"""An OpenID Connect provider on loopback that can fail, rotates refresh tokens, and imitates Entra ID."""

import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

TENANT_ID = "11111111-2222-3333-4444-555555555555"
KEY = ECKey.generate_key(auto_kid=True)


class FakeProvider:
    def __init__(self, origin):
        self.origin, self.issuer = origin, f"{origin}/{TENANT_ID}/v2.0"
        self.claims = {"sub": "1", "email": "ana@example.org", "groups": ["sre"]}
        self.graph_groups = []
        self.allows_offline_access = True
        self.failing_paths = set()
        self.refresh_token = self.authorization = None

    def authorize(self, url):
        """Return the callback URL for the authorization request `url`."""
        self.authorization = request = dict(parse_qsl(urlsplit(url).query))
        is_invalid = "offline_access" in request["scope"] and not self.allows_offline_access
        result = {"error": "invalid_scope"} if is_invalid else {"code": "code", "session_state": "added by Entra ID"}
        return f"{request['redirect_uri']}?{urlencode(result | {'state': request['state']})}"

    def handle_request(self, path, fields):
        name = path.rpartition("/")[2]
        if name in self.failing_paths:
            return 503, {}
        match name:
            case "openid-configuration":
                endpoints = {
                    f"{name}_endpoint": f"{self.origin}/{name}" for name in ("authorization", "token", "userinfo")
                }
                return 200, endpoints | {
                    "issuer": self.issuer,
                    "jwks_uri": f"{self.origin}/keys",
                    "id_token_signing_alg_values_supported": ["ES256"],
                    "scopes_supported": ["openid", "offline_access"],
                    "msgraph_host": urlsplit(self.origin).netloc,
                }
            case "keys":
                return 200, {"keys": [KEY.as_dict(private=False)]}
            case "userinfo":
                return 200, {"sub": self.claims["sub"]}
            case "transitiveMemberOf" if "User.Read" in self.authorization["scope"]:
                start = int(fields.get("skip", 0))
                page = {"value": [{"id": group} for group in self.graph_groups[start : start + 100]]}
                has_next = start + 100 < len(self.graph_groups)
                return 200, page | ({"@odata.nextLink": f"{self.origin}{path}?skip={start + 100}"} if has_next else {})
            case "token" if "code" in fields or fields["refresh_token"] == self.refresh_token:
                return 200, self.issue_tokens(self.authorization["nonce"] if "code" in fields else None)
        return 400, {"error": "invalid_grant"}

    def issue_tokens(self, nonce):
        now = int(time.time())
        claims = {"iss": self.issuer, "aud": "dagwatch", "iat": now, "exp": now + 3600} | self.claims
        id_token = jwt.encode({"alg": "ES256", "kid": KEY.kid}, claims | ({"nonce": nonce} if nonce else {}), KEY)
        tokens = {"token_type": "Bearer", "access_token": "access", "id_token": id_token}
        if "offline_access" in self.authorization["scope"]:
            tokens["refresh_token"] = self.refresh_token = secrets.token_hex()
        return tokens


@contextmanager
def run_fake_provider():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, response = provider.handle_request(url.path, dict(parse_qsl(body or url.query)))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        provider = FakeProvider(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield provider
        finally:
            server.shutdown()
