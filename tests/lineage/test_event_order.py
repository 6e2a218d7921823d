from hypothesis import given, settings
from hypothesis import strategies as st

from dagwatch.domain.facts import Snapshot, Task, TaskLineage
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.lineage.reachability import list_dag_edges
from tests.lineage.events import get_timestamp

TASK_IDS = st.sampled_from(["a", "b"])
OUTLETS = st.lists(st.sampled_from(["x", "y", "z"]), unique=True)
RENDERED_OUTLETS = st.lists(st.sampled_from(["u", "v"]), unique=True)
FACTS = st.one_of(
    st.builds(dict, type=st.just(Task), task_id=TASK_IDS, outlets=OUTLETS),
    st.builds(
        dict,
        type=st.just(TaskLineage),
        task_id=TASK_IDS,
        outlets=RENDERED_OUTLETS,
        run_id=st.uuids().map(str),
        try_number=st.just(1),
    ),
    st.builds(dict, type=st.just(Snapshot), of=st.just("tasks"), ids=st.lists(TASK_IDS, unique=True)),
)


@settings(max_examples=25)
@given(history=st.lists(FACTS, min_size=2, max_size=7), random=st.randoms())
def test_order_and_duplicates_do_not_change_the_active_edges(db, source, history, random):
    facts = [Task(observed_at=get_timestamp(0), dag_id="d", task_id=task_id) for task_id in "ab"]
    for minute, fields in enumerate(map(dict, history), 1):
        facts.append(fields.pop("type")(observed_at=get_timestamp(minute), dag_id="d", **fields))

    def compute_active_edges(batches):
        with db.write() as conn:
            for batch in batches:
                ingest_facts(conn, [PreparedFacts(source, "plugin", batch)], get_timestamp(60))
            edges = set(list_dag_edges(conn, source.id, "d"))
            conn.rollback()
        return edges

    expected = compute_active_edges([fact] for fact in facts)
    assert compute_active_edges([facts]) == expected
    assert compute_active_edges([fact] for fact in random.sample(facts * 2, 2 * len(facts))) == expected
