"""One deploy is one page, linked from each incident that followed it."""

from datetime import timedelta

import pytest

from dagwatch.domain import facts as f
from tests.changes.conftest import MODULE, list_labels
from tests.conftest import create_auth_headers, save_team


def get_deploy(api, deploy_id, **options):
    deploy = api.get(f"/api/v1/deploys/{deploy_id}", **options).json()
    return deploy["changes"], [incident["alerts"][0]["dag_id"] for incident in deploy["incidents"]]


@pytest.mark.both_databases
def test_one_deploy_is_linked_from_the_incidents_of_the_dags_that_it_changed(harness, api):
    harness.ingest_facts(harness.make_dag("c", fileloc="/dags/c.py"), *harness.make_ended_run("c", "success"))
    harness.ingest_facts(harness.make_code(MODULE, "limit = 2"))
    harness.now += timedelta(seconds=30)
    harness.ingest_facts(harness.make_code("/dags/b.py", "name = 'x'"))
    harness.fail_dags("a", "b", "c")
    harness.now += timedelta(seconds=1)
    harness.ingest_facts(harness.make_code(MODULE, "limit = 3", modified_at=harness.now))
    [link] = harness.load_report("a").deploys
    assert (harness.load_report("b").deploys, harness.load_report("c").deploys) == ([link], [])
    assert (link.summary, len(harness.list_incidents())) == ("b.py, shared.py", 3)
    changes, dag_ids = get_deploy(api, link.id)
    assert ([change["diff"].splitlines()[-1] for change in changes], dag_ids) == (
        ["+name = 'x'", "+limit = 2"],
        ["a", "b"],
    )


def test_a_link_stays_valid_when_an_earlier_change_of_its_deploy_arrives(harness, api):
    earlier_change = harness.make_code("/dags/b.py", "name = 'x'")
    harness.now += timedelta(seconds=10)
    harness.ingest_facts(harness.make_code(MODULE, "limit = 2"))
    harness.fail_dags("a")
    [link] = harness.load_report().deploys
    harness.ingest_facts(earlier_change)
    assert [change["label"] for change in get_deploy(api, link.id)[0]] == ["b.py", "shared.py"]


def test_separate_edits_are_separate_deploys_and_a_bundle_version_is_shown_once(harness, api):
    harness.ingest_facts(harness.make_code(MODULE, "limit = 2"))
    harness.now += timedelta(minutes=30)
    harness.ingest_facts(*(f.DagVersion(observed_at=harness.now, dag_id=name, bundle_version="v2") for name in "ab"))
    harness.fail_dags("a")
    report = harness.load_report()
    assert [link.summary for link in report.deploys] == list_labels(report.changes)[::-1]
    assert [change["label"] for change in get_deploy(api, report.deploys[0].id)[0]] == ["bundle version aaaaaaaa → v2"]


@pytest.mark.both_databases
def test_a_team_sees_only_its_own_files_and_incidents(harness, api):
    for name in ("a", "unrelated"):
        save_team(harness.db, name)
    harness.ingest_facts(*(harness.make_code(path, "x = 1") for path in (MODULE, "/dags/a.py", "/dags/b.py")))
    harness.fail_dags("a", "b")
    [link] = harness.load_report().deploys
    changes, dag_ids = get_deploy(api, link.id, headers=create_auth_headers(harness.db, "can_view_pipelines", team="a"))
    assert [(change["label"], bool(change["diff"])) for change in changes] == [("a.py", True), ("shared.py", False)]
    assert dag_ids == ["a"]
    headers = create_auth_headers(harness.db, "can_view_pipelines", team="unrelated")
    assert api.get(f"/api/v1/deploys/{link.id}", headers=headers).status_code == 404


@pytest.mark.parametrize(("deploy_id", "status"), [("1-5", 404), ("9-5", 404), ("1-" + "9" * 17, 404), ("x", 422)])
def test_an_unknown_or_invalid_id_is_rejected(harness, api, deploy_id, status):
    assert api.get(f"/api/v1/deploys/{deploy_id}").status_code == status
