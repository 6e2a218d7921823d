from datetime import UTC, datetime

import pytest

from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.teams import get_team_id
from dagwatch.domain import facts as f
from dagwatch.lineage import scoped_graph
from tests.conftest import create_auth_headers, save_team
from tests.lineage.events import DB_NAMESPACE, build_dataset, build_event, build_parent_facet, format_edges


def make_tables(*names):
    return [f.DatasetName(DB_NAMESPACE, name) for name in names]


@pytest.fixture
def get_lineage(db, api, source, ingest_facts):
    """raw > ingest.load > orders > finance.sum > revenue > finance.publish > report. Requests are sent as a team."""
    now = datetime.now(UTC)
    for team in ("ingest", "finance"):
        save_team(db, team, match={"dags": team})
    ingest_facts(
        *(f.Dag(observed_at=now, dag_id=dag_id, is_active=True) for dag_id in ("ingest", "finance")),
        *(
            f.Task(observed_at=now, dag_id=dag, task_id=task, inlets=make_tables(inlet), outlets=make_tables(outlet))
            for dag, task, inlet, outlet in (
                ("ingest", "load", "raw", "orders"),
                ("finance", "sum", "orders", "revenue"),
                ("finance", "publish", "revenue", "report"),
            )
        ),
    )
    headers = {team: create_auth_headers(db, "can_view_pipelines", team=team) for team in ("ingest", "finance")}

    def get_lineage(team, route, name=None, status_code=200, **params):
        start = {"namespace": DB_NAMESPACE, "name": name} if name else {}
        response = api.get(f"/api/v1/lineage/{route}", params=start | params, headers=headers[team])
        assert response.status_code == status_code, response.text
        return response.json()

    return get_lineage


@pytest.fixture
def send_event(db, api, source):
    headers = create_auth_headers(db, source=source)
    return lambda event: api.post("/api/v1/lineage", json=event, headers=headers).raise_for_status()


def list_names(nodes):
    return sorted(node["name"] for node in nodes)


def test_nodes_of_another_team_are_placeholders(get_lineage):
    graph = get_lineage("finance", "graph", "orders", direction="upstream")
    assert format_edges(graph) == {"A dataset of ingest > A task of ingest", "A task of ingest > orders"}
    assert [node.get("hidden_teams") for node in graph["nodes"] if node["name"] != "orders"] == [["ingest"]] * 2


def test_impact_counts_hidden_nodes(api, get_lineage):
    items = get_lineage("ingest", "impact", "orders")["items"]
    assert list_names(items) == ["A dataset of finance"] * 2 + ["A task of finance"] * 2
    all_items = api.get("/api/v1/lineage/impact", params={"namespace": DB_NAMESPACE, "name": "orders"}).json()["items"]
    assert len(all_items) == len(items)


@pytest.mark.parametrize("route", ["graph", "explore", "dataset", "impact", "changes"])
def test_a_hidden_dataset_is_reported_like_a_missing_one(get_lineage, route):
    hidden, missing = (get_lineage("ingest", route, name, status_code=404) for name in ("revenue", "missing"))
    assert str(hidden).replace("revenue", "missing") == str(missing)


def test_search_finds_only_datasets_that_the_team_reads_or_writes(get_lineage):
    assert list_names(get_lineage("ingest", "search", kind="dataset")["items"]) == ["orders", "raw"]
    assert list_names(get_lineage("finance", "search", kind="dataset")["items"]) == ["orders", "report", "revenue"]


def test_a_job_belongs_to_the_team_of_the_task_that_runs_it(get_lineage, send_event):
    send_event(build_event("spark", ["revenue"], ["forecast"], run_facets=build_parent_facet("finance.sum")))
    assert [writer["node"]["name"] for writer in get_lineage("finance", "dataset", "forecast")["writers"]] == ["spark"]
    assert list_names(get_lineage("finance", "search", kind="job")["items"]) == ["spark"]
    get_lineage("ingest", "dataset", "forecast", status_code=404)
    assert get_lineage("ingest", "search", kind="job")["items"] == []


@pytest.mark.both_databases
@pytest.mark.parametrize("max_lookups", [0, scoped_graph.MAX_DATASET_LOOKUPS], ids=["listed", "looked_up"])
def test_many_datasets_are_selected_like_few(db, get_lineage, send_event, monkeypatch, max_lookups):
    monkeypatch.setattr(scoped_graph, "MAX_DATASET_LOOKUPS", max_lookups)
    send_event(build_event("spark", ["revenue"], ["forecast"], run_facets=build_parent_facet("finance.sum")))
    names = make_tables("raw", "orders", "revenue", "report", "forecast", "missing")
    with db.read() as conn:
        for team, expected_names in (("ingest", names[:2]), ("finance", names[1:5])):
            graph = scoped_graph.ScopedGraph(conn, AccessScope(frozenset({get_team_id(conn, team)})))
            assert graph.select_visible_datasets(names) == set(expected_names)


def test_the_sql_and_columns_of_another_team_are_hidden(get_lineage, send_event):
    input_field = {"namespace": DB_NAMESPACE, "name": "orders", "field": "amount"}
    output = build_dataset("margin", columnLineage={"fields": {"secret_column": {"inputFields": [input_field]}}})
    facets = {"run_facets": build_parent_facet("finance.sum"), "job_facets": {"sql": {"query": "SELECT secret_sql"}}}
    send_event(build_event("spark", ["orders"], [output], **facets))
    texts = {}
    for team in ("ingest", "finance"):
        dataset = get_lineage(team, "dataset", "orders")
        (job,) = [reader["node"] for reader in dataset["readers"] if reader["node"]["kind"] == "job"]
        evidence = get_lineage(team, "evidence", before=dataset["node"]["id"], after=job["id"])
        texts[team] = str([evidence, get_lineage(team, "column", "orders", column="amount")])
    assert [word in texts["finance"] for word in ("secret_sql", "secret_column", "margin")] == [True] * 3
    assert [word in texts["ingest"] for word in ("secret_sql", "secret_column", "margin")] == [False] * 3
