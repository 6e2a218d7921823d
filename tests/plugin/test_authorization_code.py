from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from dagwatch_airflow.sign_in import authorization_code
from dagwatch_airflow.sign_in.fab_permissions import RESOURCE_BY_FAB_NAME
from dagwatch_airflow.sign_in.policy import ADMIN, POLICY, RUN, VIEW, is_allowed

STUB_IDENTITY_CLIENT = SimpleNamespace(
    get_authorization_url=lambda: "https://dagwatch.example.com/?source=s", redeem_code=lambda *_: "identity"
)


@pytest.mark.parametrize(
    ("base_path", "next_url", "expected_path"),
    [
        ("/", "https://airflow.example.com/dags/a/runs/b%2B1?try_number=2", "/dags/a/runs/b%2B1?try_number=2"),
        ("/", "", "/"),
        ("/", "//other.example.com/dags", "/dags"),
        ("/", "////other.example.com", "/other.example.com"),
        ("/", "/\\other.example.com", "/%5Cother.example.com"),
        ("/", "/\t/other.example.com", "/"),
        ("/", "javascript:alert(1)", "/alert%281%29"),
        ("/", "http://[", "/"),
        ("/team/", "/team/dags", "/team/dags"),
        ("/team/", "/other/dags", "/team/"),
    ],
)
def test_callback_redirects_only_to_a_path_under_the_airflow_base_path(base_path, next_url, expected_path):
    assert (
        authorization_code.handle_callback(STUB_IDENTITY_CLIENT, base_path, "code", next_url, "verifier").location
        == expected_path
    )


def test_callback_without_the_verifier_cookie_retries_the_flow_once():
    retry_response = authorization_code.handle_callback(STUB_IDENTITY_CLIENT, "/", "code", "/dags", None)
    assert (retry_response.identity, bool(retry_response.verifier)) == (None, True)
    [state] = parse_qs(urlsplit(retry_response.location).query)["state"]
    assert (
        authorization_code.handle_callback(STUB_IDENTITY_CLIENT, "/", "code", state, retry_response.verifier).location
        == "/dags"
    )
    assert "requires cookies" in authorization_code.handle_callback(STUB_IDENTITY_CLIENT, "/", "code", state, None).html


def test_policy_denies_unknown_resources_and_methods():
    all_permissions = (VIEW, RUN, ADMIN)
    assert is_allowed(all_permissions, "dag", "DELETE")
    assert not is_allowed(all_permissions, "new_in_airflow_4")
    assert not is_allowed(all_permissions, "dag", "TRACE")
    assert set(RESOURCE_BY_FAB_NAME.values()) <= set(POLICY)
