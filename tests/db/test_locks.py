"""Every test also checks the lock order, because conftest.py makes LockOrderWarning an error."""

from datetime import UTC, datetime

import pytest

from dagwatch.catalog.sources import add_source
from dagwatch.db.locks import Lock, LockOrderWarning, acquire_lock
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.lineage_facts import Check, Dataset
from dagwatch.ingestion import writer
from dagwatch.ingestion.prepared_facts import PreparedFacts

pytestmark = pytest.mark.both_databases


@pytest.mark.parametrize("held_lock", [(Lock.INCIDENTS,), (Lock.SOURCE, 2)])
def test_acquiring_an_earlier_lock_is_an_error(db, held_lock):
    with db.write() as conn:
        acquire_lock(conn, *held_lock)
        with pytest.raises(LockOrderWarning, match=rf"SOURCE \(row_id=1\) was acquired after {held_lock[0].name}"):
            acquire_lock(conn, Lock.SOURCE, 1)


def test_a_held_lock_can_be_acquired_again_and_each_transaction_starts_without_locks(db):
    with db.write() as conn:
        for lock in (Lock.DEADLINES, Lock.INCIDENTS, Lock.DEADLINES):
            acquire_lock(conn, lock)
    with db.write() as conn:
        acquire_lock(conn, Lock.MIGRATIONS)


def test_ingesting_several_sources_and_chunks_follows_the_order(db, monkeypatch):
    now = datetime.now(UTC)
    monkeypatch.setattr(writer, "CHUNK_SIZE", 1)
    with db.write() as conn:
        batches = []
        for name in "ab":
            check = Check(observed_at=now, dataset=DatasetName("n", name), name="unique", passed=False)
            dataset = Dataset(observed_at=now, dataset=check.dataset, symlinks=[DatasetName("alias", name)])
            batches.append(PreparedFacts(add_source(conn, name, now), "openlineage", [check, dataset]))
        writer.ingest_facts(conn, batches[::-1], now)
