"""Create never overwrites, and a stale edit is rejected."""

from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.both_databases


def test_creating_a_group_does_not_overwrite_an_existing_one(api):
    api.post("/api/v1/groups", json={"name": "ops", "permission": "can_view_pipelines"}).raise_for_status()
    response = api.post("/api/v1/groups", json={"name": "ops", "permission": "can_admin"})
    assert (response.status_code, response.json()["detail"]) == (409, "A group named 'ops' already exists.")
    assert api.get("/api/v1/groups").json()["items"][0]["permission"] == "can_view_pipelines"


def test_only_one_of_several_concurrent_edits_of_a_version_is_saved(api):
    api.put("/api/v1/groups", json={"name": "ops"}).raise_for_status()
    [group] = api.get("/api/v1/groups").json()["items"]
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(lambda name: api.put("/api/v1/groups", json=group | {"oidc_group": name}), "abcd")
        status_codes = [response.status_code for response in responses]
    assert sorted(status_codes) == [204, 409, 409, 409]
    saved_name = "abcd"[status_codes.index(204)]
    assert api.get("/api/v1/groups").json()["items"][0]["oidc_group"] == saved_name
    changes = [entry["changes"] for entry in api.get("/api/v1/audit?limit=4").json()["items"] if entry["changes"]]
    assert changes == [[{"field": "oidc_group", "before": None, "after": saved_name}]]


def test_a_stale_edit_does_not_recreate_a_removed_group(api):
    api.put("/api/v1/groups", json={"name": "ops"}).raise_for_status()
    [group] = api.get("/api/v1/groups").json()["items"]
    api.delete("/api/v1/groups?name=ops").raise_for_status()
    assert "was removed after you loaded it" in api.put("/api/v1/groups", json=group).json()["detail"]
    assert api.get("/api/v1/groups").json()["items"] == []


@pytest.mark.parametrize(
    ("path", "method", "item", "edits"),
    [
        ("people", "PATCH", {"username": "ana"}, [{"permission": "can_admin"}, {"permission": None}]),
        (
            "warehouses",
            "PUT",
            {"name": "shop", "settings": {"kind": "postgres", "host": "127.0.0.1", "database": "a", "username": "b"}},
            [{"secret": "first"}, {"secret": "second"}],
        ),
    ],
)
def test_a_second_edit_of_the_same_version_is_rejected(api, path, method, item, edits):
    url = f"/api/v1/{path}"
    assert [api.post(url, json=item).status_code for _ in range(2)] == [201, 409]
    version = api.get(url).json()["items"][0]["version"]
    first, second = (api.request(method, url, json=item | edit | {"version": version}) for edit in edits)
    assert (first.is_success, second.status_code) == (True, 409)
    assert api.request(method, url, json=item | edits[1]).is_success


def test_a_stale_edit_of_a_source_is_rejected(api):
    version = api.post("/api/v1/sources", json={"name": "prod"}).json()["version"]
    edits = ({"options": {"runs": run_count}, "version": version} for run_count in (5, 6))
    assert [api.patch("/api/v1/sources?name=prod", json=edit).status_code for edit in edits] == [200, 409]
