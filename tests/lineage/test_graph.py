import csv
import io
import json
from contextlib import suppress

import pytest
import sqlalchemy as sa

from dagwatch.cli import main
from dagwatch.domain.facts import (
    CrossDagDependency,
    Dag,
    DatasetName,
    FileImportError,
    ImportErrors,
    Run,
    Snapshot,
    SourceCode,
    Task,
    TaskLineage,
    Try,
)
from dagwatch.lineage.edge_lifecycle import RETIRE_AFTER_RUNS, STALE_AFTER_RUNS
from dagwatch.lineage.reachability import TaskKey, find_writers, get_reachable_nodes, get_reachable_subgraph
from tests.lineage.events import (
    DB_NAMESPACE,
    build_dataset,
    build_event,
    build_parent_facet,
    format_edges,
    get_node_names,
    get_timestamp,
)


def build_task(name, minute=0, **fields):
    dag_id, task_id = name.split(".", 1)
    return Task(observed_at=get_timestamp(minute), dag_id=dag_id, task_id=task_id, **fields)


def build_snapshot(of, ids, minute, dag_id=None):
    return Snapshot(observed_at=get_timestamp(minute), of=of, ids=ids, dag_id=dag_id)


@pytest.fixture
def linked_dags(ingest_facts):
    ingest_facts(
        Dag(observed_at=get_timestamp(0), dag_id="etl", owners=["data"], fileloc="etl.py"),
        build_task("etl.load", downstream_task_ids=["kick"], outlets=["postgres://db/shop/public/orders"]),
        build_task("etl.kick", links=[CrossDagDependency("trigger", "child")]),
        build_task("etl.aside"),
        Dag(
            observed_at=get_timestamp(0),
            dag_id="report",
            owners=["=finance"],
            trigger_assets=["postgres://DB/shop/public/ORDERS"],
        ),
        build_task("report.render", outlets=["s3://lake/report/{{ ds }}"]),
        build_task("child.work"),
        build_task("audit.wait", links=[CrossDagDependency("sensor", "etl")]),
        build_snapshot("dags", ["etl", "report", "child", "audit"], 0),
    )


@pytest.mark.both_databases
def test_downstream_traversal_reaches_other_dags_but_not_sibling_tasks(linked_dags, get_lineage):
    graph = get_lineage("graph", dag_id="etl", task_id="load", direction="downstream")
    assert format_edges(graph, origins=True) == {
        "etl.load > etl.kick": ["structure"],
        "etl.load > shop.public.orders": ["declared"],
        "etl.kick > child": ["operator"],
        "etl > audit.wait": ["operator"],
        "shop.public.orders > report": ["asset"],
        "report.render > report": ["declared"],
    }
    assert "child.work" in get_node_names(graph)
    assert "etl.aside" not in get_node_names(graph)
    assert "etl.aside" in get_node_names(get_lineage("graph", dag_id="audit", direction="upstream"))


def test_reachability_queries_traverse_the_same_graph(linked_dags, db, source):
    load, render = TaskKey(source.id, "etl", "load"), TaskKey(source.id, "report", "render")
    with db.read() as conn:
        assert get_reachable_subgraph(conn, [render], "upstream").depths == {
            DatasetName(DB_NAMESPACE, "shop.public.orders"): 1,
            load: 2,
        }
        assert find_writers(conn, DatasetName("postgresql://db", "Shop.public.orders")) == [load]
        reachable_by_start = get_reachable_nodes(conn, [load, render, TaskKey(source.id, "unknown")], "downstream")
    assert render in reachable_by_start[load]
    assert reachable_by_start[render] == {DatasetName("s3://lake", "report")}


@pytest.mark.both_databases
def test_the_explorer_collapses_dags_and_expands_one_level_at_a_time(linked_dags, ingest_facts, get_lineage):
    ingest_facts(Run(observed_at=get_timestamp(1), dag_id="etl", run_id="r", state="failed"))
    ingest_facts(
        Try(observed_at=get_timestamp(1), dag_id="etl", run_id="r", task_id="load", try_number=1, state="failed")
    )
    collapsed = get_lineage("explore", dag_id="etl", depth=1)
    nodes = {node["name"]: node for node in collapsed["nodes"]}
    assert format_edges(collapsed) == {"etl > child", "etl > audit", "etl > shop.public.orders"}
    assert (nodes["etl"]["state"], nodes["shop.public.orders"]["more_downstream"]) == ("failed", 1)
    expanded = get_lineage(
        "explore", dag_id="etl", depth=1, open=nodes["etl"]["id"], down=nodes["shop.public.orders"]["id"]
    )
    assert format_edges(expanded) > {
        "etl.load > shop.public.orders",
        "shop.public.orders > report",
        "etl.load > etl.kick",
    }
    assert {node["name"] for node in expanded["nodes"] if node["state"] == "failed"} == {"etl", "etl.load"}
    assert get_lineage("explore", dag_id="etl", limit=2)["truncated"]
    (evidence,) = get_lineage("evidence", before=nodes["etl"]["id"], after=nodes["child"]["id"])["items"]
    assert (evidence["before"]["name"], evidence["kind"], evidence["origin"]) == ("etl.kick", "trigger", "operator")


@pytest.mark.both_databases
def test_impact_lists_owners_and_counts_tasks_without_lineage(linked_dags, get_lineage, api):
    impact = get_lineage("impact", dag_id="etl", task_id="load")
    owners = {(item["kind"], item["name"]): item["owners"] for item in impact["items"]}
    assert owners["task", "report.render"] == owners["dataset", "report"] == ["=finance"]
    assert ("task", "etl.load") not in owners
    assert impact["coverage"]["summary"] == "3 of 5 tasks report no lineage here, and 4 of 6 in all DAGs."
    csv_response = api.get("/api/v1/lineage/impact.csv", params={"name": "postgres://db/shop/public/orders"})
    assert {row["owners"] for row in csv.DictReader(io.StringIO(csv_response.content.decode("utf-8-sig")))} == {
        "'=finance"
    }


@pytest.mark.filterwarnings("ignore:Cyclopts")
def test_impact_on_the_command_line(linked_dags, db, monkeypatch, capsys):
    monkeypatch.setenv("DAGWATCH_HOME", str(db.settings.home))
    monkeypatch.delenv("DAGWATCH_DATABASE_URL", raising=False)
    monkeypatch.setattr("sys.argv", ["dagwatch", "lineage", "impact", "--source=prod", "--dag-id=report", "--json"])
    with suppress(SystemExit):
        main()
    out, err = capsys.readouterr()
    assert [json.loads(line)["kind"] for line in out.splitlines()] == ["dataset"]
    assert "0 of 1 tasks report no lineage" in err


def test_links_to_missing_or_paused_dags_are_flagged(linked_dags, ingest_facts, get_lineage):
    assert get_lineage("broken-links")["items"] == []
    ingest_facts(
        Dag(observed_at=get_timestamp(1), dag_id="etl", is_paused=True),
        build_snapshot("tasks", ["work"], 1, "child"),
        build_task(
            "audit.more",
            1,
            links=[
                CrossDagDependency("trigger", "gone"),
                CrossDagDependency("sensor", "child", "no"),
                CrossDagDependency("trigger", "etl"),
            ],
        ),
    )
    problems = {
        (link["target"]["name"], link["problem"]) for link in get_lineage("broken-links", dag_id="audit")["items"]
    }
    assert problems == {("etl", "paused"), ("gone", "missing"), ("child.no", "missing")}


def test_no_target_is_reported_missing_without_a_snapshot(ingest_facts, get_lineage):
    ingest_facts(build_task("a.wait", links=[CrossDagDependency("sensor", "has_not_run_yet")]))
    assert get_lineage("broken-links")["items"] == []


def test_links_are_scanned_from_source_code_before_the_first_run(ingest_facts, get_lineage):
    text = """
from airflow import DAG
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
with DAG("a"):
    TriggerDagRunOperator(task_id="go", trigger_dag_id="b")
"""
    ingest_facts(SourceCode(observed_at=get_timestamp(0), fileloc="a.py", text=text), now=get_timestamp(0))
    ingest_facts(
        Dag(observed_at=get_timestamp(0), dag_id="a", fileloc="a.py"), build_task("a.go"), now=get_timestamp(0)
    )
    assert format_edges(get_lineage("graph", dag_id="a"), origins=True) == {"a.go > b": ["code"]}
    ingest_facts(SourceCode(observed_at=get_timestamp(1), fileloc="a.py", text=text + "("), now=get_timestamp(1))
    assert format_edges(get_lineage("graph", dag_id="a")) == {"a.go > b"}
    ingest_facts(
        SourceCode(observed_at=get_timestamp(2), fileloc="a.py", text=text.replace('"b"', '"c"')), now=get_timestamp(2)
    )
    assert format_edges(get_lineage("graph", dag_id="a")) == {"a.go > c"}


@pytest.mark.both_databases
@pytest.mark.parametrize("order", [1, -1])
def test_a_task_moved_into_a_group_retires_with_its_history(ingest_facts, get_lineage, order):
    old_facts = [build_task("d.t1", downstream_task_ids=["t2"]), build_task("d.t2", outlets=["s3://b/k"])]
    new_facts = [
        build_task("d.t1", 10, downstream_task_ids=["g.t2"]),
        build_task("d.g.t2", 10, outlets=["s3://b/k"]),
        build_snapshot("tasks", ["t1", "g.t2"], 10, "d"),
    ]
    for facts in (old_facts, new_facts)[::order]:
        ingest_facts(*facts)
    assert get_node_names(get_lineage("graph", dag_id="d")) == {"d", "d.t1", "d.g.t2", "k"}
    assert format_edges(get_lineage("graph", "k", namespace="s3://b")) == {"d.t1 > d.g.t2", "d.g.t2 > k"}
    assert format_edges(get_lineage("graph", dag_id="d", as_of=get_timestamp(5).isoformat())) == {
        "d.t1 > d.t2",
        "d.t2 > k",
    }
    page = get_lineage("changes", dag_id="d", limit=2)
    assert {(change["change"], change["after"]["name"]) for change in page["items"]} == {
        ("retired", "d.t2"),
        ("retired", "k"),
    }
    assert len(get_lineage("changes", dag_id="d", cursor=page["next"])["items"]) == 4


def test_a_reactivated_edge_is_absent_as_of_its_retired_period(ingest_facts, get_lineage):
    ingest_facts(
        *(build_task("d.t", minute, outlets=outlets) for minute, outlets in [(0, ["x"]), (10, []), (20, ["x"])])
    )
    assert [
        len(format_edges(get_lineage("graph", dag_id="d", as_of=get_timestamp(minute).isoformat())))
        for minute in (5, 15, 25)
    ] == [1, 0, 1]


def test_a_declaration_retires_only_its_own_origin(ingest_facts, get_lineage):
    ingest_facts(build_task("d.t", outlets=["s3://b/k", "plain"]))
    ingest_facts(
        TaskLineage(
            observed_at=get_timestamp(1),
            dag_id="d",
            task_id="t",
            run_id="r",
            try_number=1,
            outlets=["s3://b/k", "plain"],
        )
    )
    ingest_facts(build_task("d.t", 2, outlets=["s3://b/k"]), ingestion_method="pull")
    assert format_edges(get_lineage("graph", dag_id="d"), origins=True) == {
        "d.t > k": ["asset", "declared"],
        "d.t > plain": ["declared"],
    }
    ingest_facts(build_task("d.t", 3, outlets=[]))
    assert format_edges(get_lineage("graph", dag_id="d"), origins=True) == {"d.t > k": ["asset"]}


@pytest.mark.parametrize(
    ("fileloc", "broken_fileloc"), [("etl.py", "etl.py"), ("/dags/etl.py", "/dags/etl.py"), ("/dags/etl.py", "etl.py")]
)
def test_a_dag_keeps_its_lineage_while_its_file_is_broken(
    linked_dags, ingest_facts, get_lineage, fileloc, broken_fileloc
):
    ingest_facts(Dag(observed_at=get_timestamp(1), dag_id="etl", fileloc=fileloc))
    errors = ImportErrors(observed_at=get_timestamp(5), files=[FileImportError(broken_fileloc, "SyntaxError")])
    ingest_facts(errors, build_snapshot("dags", ["report", "child", "audit"], 5))
    assert "etl.load" in get_node_names(get_lineage("graph", "shop.public.orders"))
    ingest_facts(ImportErrors(observed_at=get_timestamp(6), files=[]))
    assert "etl.load" not in get_node_names(get_lineage("graph", "shop.public.orders"))
    ingest_facts(Dag(observed_at=get_timestamp(7), dag_id="etl", is_active=True))
    assert "etl.load" in get_node_names(get_lineage("graph", "shop.public.orders"))


def test_an_oddrn_inlet_may_refer_to_a_task(ingest_facts, get_lineage):
    ingest_facts(build_task("b.use", inlets=["//airflow/dev/dags/a/tasks/make"]))
    assert format_edges(get_lineage("graph", dag_id="b")) == {"a.make > b.use"}


@pytest.mark.both_databases
def test_an_edge_that_is_no_longer_observed_becomes_stale_and_then_retires(send_events, get_lineage):
    def get_stale_flags():
        return sorted(edge["is_fading"] for edge in get_lineage("graph", "a")["edges"])

    send_events(
        build_event("j", ["a"], ["old"]), *(build_event("j", kind="FAIL", minute=minute) for minute in range(1, 100))
    )
    assert get_stale_flags() == [False, False]
    runs = [build_event("j", ["a"], minute=100 + n) for n in range(RETIRE_AFTER_RUNS)]
    send_events(*runs[:STALE_AFTER_RUNS] * 5)
    assert get_stale_flags() == [False, True]
    send_events(*runs)
    assert format_edges(get_lineage("graph", "a")) == {"a > j"}
    assert format_edges(get_lineage("graph", "a", as_of=get_timestamp(50).isoformat())) == {"a > j", "j > old"}


def test_the_instances_of_a_mapped_task_count_as_one_run(ingest_facts, get_lineage):
    key = {"dag_id": "d", "task_id": "t", "run_id": "r", "try_number": 1}
    ingest_facts(
        *(TaskLineage(observed_at=get_timestamp(n), map_index=n, outlets=[f"s3://b/k{n}"], **key) for n in range(60))
    )
    assert [edge["is_fading"] for edge in get_lineage("graph", dag_id="d")["edges"] if edge["kind"] == "write"] == [
        False
    ] * 60


def test_traversal_terminates_on_cycles_and_impact_excludes_the_start_node(send_events, get_lineage):
    send_events(
        build_event("ab", ["a"], ["b"]),
        build_event("bc", ["b"], ["c"]),
        build_event("ca", ["c"], ["a"]),
        build_event("merge", ["a"], ["a"]),
    )
    graph = get_lineage("graph", "a", depth=10**9)
    assert (len(graph["nodes"]), len(format_edges(graph)), graph["truncated"]) == (7, 8, False)
    assert sorted(item["name"] for item in get_lineage("impact", "a")["items"]) == ["ab", "b", "bc", "c", "ca", "merge"]


def test_the_query_count_for_wide_diamonds_is_linear_in_depth(send_events, get_lineage, db):
    layers, width = 20, 10
    send_events(
        *(build_event(f"j{n}.{column}", [f"t{n}"], [f"t{n + 1}"]) for n in range(layers) for column in range(width))
    )
    statements = []
    sa.event.listen(db.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    graph = get_lineage("graph", "t0", depth=1000, direction="downstream")
    assert (len(graph["nodes"]), len(graph["edges"])) == (layers * (width + 1) + 1, 2 * layers * width)
    assert len(statements) < 6 * layers
    statements.clear()
    truncated_graph = get_lineage("graph", "t0", depth=1000, limit=15)
    assert (len(truncated_graph["nodes"]), truncated_graph["truncated"], len(statements) < 20) == (15, True, True)
    assert len(get_lineage("graph", "t0", depth=2)["nodes"]) == width + 2
    assert not get_lineage("graph", "t0", depth=2, limit=width + 2)["truncated"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_is_attached_to_its_parent_task_in_either_ingestion_order(ingest_facts, send_events, get_lineage, order):
    steps = [
        lambda: ingest_facts(build_task("d.spark.run")),
        lambda: send_events(build_event("app", ["a"], ["b"], run_facets=build_parent_facet("d.spark.run"))),
    ]
    for step in steps[::order]:
        step()
    graph = get_lineage("graph", "b")
    assert format_edges(graph) == {"d.spark.run > app", "a > app", "app > b"}
    assert sorted(node["kind"] for node in graph["nodes"]) == ["dataset", "dataset", "job", "task"]


def test_a_jobs_input_reaches_its_task_but_not_sibling_jobs(ingest_facts, send_events, get_lineage):
    ingest_facts(build_task("d.dbt", downstream_task_ids=["mail"]), build_task("d.mail"))
    send_events(
        *(build_event(f"model_{n}", [f"in_{n}"], [f"out_{n}"], run_facets=build_parent_facet("d.dbt")) for n in "ab")
    )
    assert {item["name"] for item in get_lineage("impact", "in_a")["items"]} == {"model_a", "out_a", "d.dbt", "d.mail"}
    assert get_node_names(get_lineage("graph", "out_a", direction="upstream")) == {"out_a", "model_a", "in_a", "d.dbt"}
    assert get_node_names(get_lineage("graph", dag_id="d", task_id="mail", direction="upstream")) > {"in_a", "in_b"}
    assert get_node_names(get_lineage("explore", "in_a", direction="downstream", depth=9)) == {
        "in_a",
        "model_a",
        "out_a",
        "d",
    }


def test_a_parent_name_that_matches_two_tasks_is_not_resolved(ingest_facts, send_events, get_lineage):
    ingest_facts(build_task("a.b.c"), Task(observed_at=get_timestamp(0), dag_id="a.b", task_id="c"))
    send_events(build_event("app", [], ["t"], run_facets=build_parent_facet("a.b.c")))
    assert "task" not in {node["kind"] for node in get_lineage("graph", "t")["nodes"]}


@pytest.mark.both_databases
def test_symlinks_and_aliases_merge_into_one_node(send_events, get_lineage, api):
    link = {"identifiers": [{"namespace": "hive://meta", "name": "db.T", "type": "TABLE"}]}
    send_events(
        build_event("w", [], [build_dataset(("s3://lake", "t"), symlinks=link)]),
        build_event("r", [("hive://meta:9083", "db.t")], ["x"]),
    )
    assert format_edges(get_lineage("graph", "t", namespace="s3a://lake")) == {"w > db.t", "db.t > r", "r > x"}

    send_events(build_event("via_pool", [("postgres://pool:6432", "x")], ["y"]))
    rule = {"namespace": "postgresql://POOL:6432", "to_namespace": "postgres://db"}
    assert [api.post("/api/v1/lineage/aliases", json=rule).status_code for _ in range(2)] == [201, 409]
    send_events(build_event("later", [("postgres://pool:6432", "y")]))
    assert format_edges(get_lineage("graph", "x", direction="downstream")) == {
        "x > via_pool",
        "via_pool > y",
        "y > later",
    }
    assert [node["namespace"] for node in get_lineage("search", q="pool Y", kind="dataset")["items"]] == [DB_NAMESPACE]
    assert api.delete("/api/v1/lineage/aliases", params={"namespace": "postgres://pool:6432"}).status_code == 204
    assert format_edges(get_lineage("graph", "x", direction="downstream")) == set()


def test_a_quoted_name_is_a_separate_node_until_aliased(send_events, get_lineage, api):
    account = "snowflake://acme"
    send_events(
        build_event("w", [], [(account, "db.s.t")]), build_event("r", [(f"{account}.snowflakecomputing.com", "DB.S.T")])
    )
    send_events(build_event("q", [(account, 'db.s."t"')]))
    assert get_node_names(get_lineage("graph", "Db.S.t", namespace=account)) == {"w", "DB.S.T", "r"}
    rule = {"namespace": account, "name": 'db.s."t"', "to_namespace": account, "to_name": "db.s.t"}
    api.post("/api/v1/lineage/aliases", json=rule)
    assert get_node_names(get_lineage("graph", "Db.S.t", namespace=account)) == {"w", "DB.S.T", "r", "q"}


def test_a_declared_outlet_was_last_written_when_its_task_succeeded(linked_dags, ingest_facts, get_lineage):
    for minute, state in enumerate(["success", "failed"]):
        key = {"dag_id": "etl", "task_id": "load", "run_id": state, "try_number": 1}
        ingest_facts(Try(observed_at=get_timestamp(minute), state=state, ended_at=get_timestamp(minute), **key))
    assert get_lineage("dataset", "shop.public.orders")["last_write"]["at"] == "2026-03-01T00:00:00Z"


@pytest.mark.parametrize(
    ("params", "expected_status"),
    [({}, 400), ({"source": "prod"}, 400), ({"namespace": DB_NAMESPACE, "name": "no\0ne"}, 404), ({"node": "x"}, 422)],
)
def test_an_invalid_or_unknown_node_selector_returns_a_client_error(api, source, params, expected_status):
    assert api.get("/api/v1/lineage/graph", params=params).status_code == expected_status
