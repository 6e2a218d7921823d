from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from dagwatch.catalog.source_code import read_code
from dagwatch.catalog.sources import add_source, update_source
from dagwatch.connectors.airflow.cursor import Cursor
from dagwatch.db.tables.catalog import code
from dagwatch.domain.facts import SourceCode
from dagwatch.domain.sources import SourceOptions
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.pull.cursors import load_cursor, save_cursor
from dagwatch.ingestion.writer import ingest_facts


@pytest.mark.both_databases
def test_disabling_the_option_deletes_only_the_code_of_that_source(db, source):
    now = datetime.now(UTC)
    facts = [SourceCode(observed_at=now, fileloc="etl.py", text="import os")]
    with db.write() as conn:
        other_source = add_source(conn, "staging", now)
        batches = [PreparedFacts(sender, "plugin", facts) for sender in (source, other_source)]
        save_cursor(conn, source, "pull", Cursor(scope="valid"))
        ingest_facts(conn, batches, now)
    with db.write() as conn:
        update_source(conn, source, now, None, None, SourceOptions(source_code=False))
    with db.write() as conn:
        # These facts were prepared while the option was enabled, as those in the inbox are.
        ingest_facts(conn, batches, now)
        assert read_code(conn, source.id, "etl.py") is None
        assert conn.scalars(sa.select(code.c.source_id)).all() == [other_source.id]
        assert load_cursor(conn, source, "pull").scope == ""
