"""Fuzzes Dagwatch's parsers. Each must return a result or raise DagwatchError within a time limit."""

import gzip
import io
import random
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

import pytest

from dagwatch.connectors import bundle, push_format
from dagwatch.connectors.odd.oddrns import format_dataset_oddrn
from dagwatch.dag_analysis import scan_files
from dagwatch.domain.dataset_names import parse_declared_dataset
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.facts import DatasetName, Run
from dagwatch.domain.masking import mask_text
from tests.faults.mutations import FUZZ_MULTIPLIER, mutate_text
from tests.faults.replica import encode_run_facts
from tests.plugin.conftest import dagwatch_airflow  # noqa: F401
from tests.query_history.tags import read_tag

TAGS = [
    "dw-0-0123456789abcdef-0123456789ab-1-x",
    '{"dag_id": "sales", "task_id": "load", "airflow": {"run_id": "r", "try_number": 1}}',
    "{'dag_id': 'sales', 'task_id': 'load'}",
    "dagwatch='1',dag_id='sales',task_id='load!20all',map_index='3'",
    'dag: sales; task = "load"; password=hunter2 https://ana:pw@host/?token=abc',
]
ODDRNS = [
    "//postgresql/host/db/databases/shop/schemas/public/tables/orders",
    "//s3/cloud/aws/buckets/lake/keys/raw\\\\orders",
    "//airflow/host/airflow.example/dags/sales/tasks/load",
    "//kafka/host/broker:9092/topics/orders",
    "//bigquery_storage/cloud/gcp/project/p/datasets/d/tables/t",
    "postgres://ana:pw@[::1]:5432/shop/public/orders?a=b",
    'snowflake://org-account/DB/SCHEMA/"Orders"',
]


def generate_mutations(samples, count):
    """Yields mutated samples, and fails if the caller spends 5 seconds of CPU time on one."""
    rng = random.Random(0)
    for _ in range(count * FUZZ_MULTIPLIER):
        sample = mutate_text(rng, rng.choice(samples), samples)
        started_at = time.thread_time()
        yield sample
        assert time.thread_time() - started_at < 5, sample[:1000]


@pytest.mark.filterwarnings("ignore")
def test_dag_scanner_handles_mutated_source():
    dags_directory = Path(__file__).parents[1] / "dag_analysis/dags"
    files = {
        path.relative_to(dags_directory).as_posix(): path.read_text() for path in sorted(dags_directory.rglob("*.py"))
    }
    library = {name: text for name, text in files.items() if "/" in name}
    rng, tokens = random.Random(0), " ".join(files.values()).split()

    def swap_tokens(text):
        """Most mutations cause a syntax error and never reach the scanner. Token swaps that still compile do."""
        for _ in range(3):
            old_token, new_token = rng.choice(text.split() or [""]), rng.choice(tokens)
            with suppress(SyntaxError):
                compile(changed := text.replace(old_token, new_token, 1), "", "exec")
                text = changed
        return text

    samples = [*files.values(), *(swap_tokens(text) for text in [*files.values()] * 20 * FUZZ_MULTIPLIER)]
    for text in chain(samples, generate_mutations(samples, 200)):
        assert "analysis failed" not in scan_files(library | {"dag.py": text}, library).skipped.get("dag.py", ""), text


def test_query_tag_parser_handles_mutated_tags():
    for text in generate_mutations(TAGS, 1000):
        read_tag(text)
        read_tag(None, f"SELECT 1 /*{text}*/")
        mask_text(text)


def test_dataset_parser_handles_mutated_oddrns_and_uris():
    for text in generate_mutations(ODDRNS, 3000):
        for declared in (text, DatasetName(text[: len(text) // 2], text[len(text) // 2 :])):
            if isinstance(dataset := parse_declared_dataset(declared), DatasetName):
                assert format_dataset_oddrn(dataset)


def test_corrupt_spool_still_yields_every_complete_record(tmp_path):
    from dagwatch_airflow.spool import Spool

    spool, valid_records = Spool(tmp_path), encode_run_facts("etl", "complete")
    for corrupt_bytes in generate_mutations([encode_run_facts("etl", "corrupt")], 300):
        (tmp_path / "incoming.v1.jsonl").write_bytes(corrupt_bytes)
        (tmp_path / "agent.v1.json").write_bytes(b"[" * 5000 + corrupt_bytes)
        spool.append_lines(valid_records, limit=0)
        facts = []
        spool.drain_lines(
            lambda lines, facts=facts: facts.extend(push_format.parse_facts(b"\n".join(lines)).facts) or 0
        )
        assert sum(getattr(fact, "run_id", None) == "complete" for fact in facts) == valid_records.count(b"\n")
        assert spool.is_empty()
        assert spool.read_state_file("agent", max_age_s=60) is None


def test_bundle_reader_handles_mutated_files(tmp_path):
    writer = bundle.BundleWriter(file := io.BytesIO())
    writer.write_facts(
        [Run(observed_at=datetime(2026, 3, 1, tzinfo=UTC), dag_id="etl", run_id=str(n)) for n in range(3)]
    )
    writer.write_footer({"since": None})
    uncompressed = gzip.decompress(file.getvalue())
    deeply_nested = uncompressed.replace(b'{"since":null}', b"[" * 5000 + b"]" * 5000)
    for data in generate_mutations([file.getvalue(), uncompressed, deeply_nested], 1000):
        (tmp_path / "bundle").write_bytes(data)
        with suppress(DagwatchError):
            assert bundle.validate_bundle(tmp_path / "bundle").facts == len(
                list(bundle.iter_fact_lines(tmp_path / "bundle"))
            )
