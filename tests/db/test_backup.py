from datetime import UTC, datetime

import pytest

from dagwatch import worker
from dagwatch.catalog.sources import add_source, get_source, load_credentials
from dagwatch.db.backup import create_backup, restore_backup
from dagwatch.db.encryption import check_key
from dagwatch.db.engine import open_database
from dagwatch.db.key_rotation import reencrypt_all_secrets, reset_key
from dagwatch.db.schema import metadata
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.facts import Run, Task, Try
from dagwatch.domain.sources import Credentials
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.settings import Settings

NOW = datetime.now(UTC)
CREDENTIALS = Credentials(token="secret")


def populate_database(db):
    key = {"observed_at": NOW, "dag_id": "etl"}
    with db.write() as conn:
        source = add_source(conn, "prod", NOW, "https://airflow.example", CREDENTIALS)
        facts = [
            Task(**key, task_id="load", outlets=["s3://bucket/orders"]),
            Run(**key, run_id="r", state="failed", started_at=NOW, ended_at=NOW, conf={"ü": [1]}),
            Try(**key, run_id="r", task_id="load", try_number=1, state="failed", started_at=NOW, ended_at=NOW),
        ]
        ingest_facts(conn, [PreparedFacts(source, "plugin", facts)], NOW)
    worker.drain_jobs(db, NOW)
    return db


def dump_tables(db):
    with db.read() as conn:
        return {
            table.name: sorted(map(tuple, conn.execute(table.select())), key=lambda row: str(row[:2]))
            for table in metadata.sorted_tables
        }


@pytest.mark.parametrize(("source_kind", "target_kind"), [("sqlite", "postgresql"), ("postgresql", "sqlite")])
def test_backup_restores_all_rows_into_the_other_database_type(create_database, tmp_path, source_kind, target_kind):
    source_db, target_db = (
        populate_database(create_database(source_kind, secret_key="k")),
        create_database(target_kind, secret_key="k"),
    )
    create_backup(source_db, tmp_path / "backup")
    restore_backup(target_db, tmp_path / "backup", replace=False)
    assert dump_tables(source_db)["incidents"]
    assert dump_tables(target_db) == dump_tables(source_db)
    assert (tmp_path / "backup").stat().st_mode & 0o077 == 0
    with target_db.write() as conn:
        assert add_source(conn, "next", NOW).id > get_source(conn, "prod").id


def test_rejected_restore_leaves_the_database_unchanged(create_database, tmp_path):
    db = populate_database(create_database())
    expected = dump_tables(db)
    create_backup(db, tmp_path / "valid")
    create_backup(populate_database(create_database()), tmp_path / "other key")
    (tmp_path / "truncated").write_bytes((tmp_path / "valid").read_bytes()[:50_000])
    (tmp_path / "empty").touch()
    for name, replace, expected_message in [
        ("valid", False, "--replace"),
        ("other key", True, "another key"),
        ("truncated", True, "damaged"),
        ("empty", True, "not a backup"),
    ]:
        with pytest.raises(DagwatchError, match=expected_message):
            restore_backup(db, tmp_path / name, replace=replace)
    assert dump_tables(db) == expected


def test_only_the_new_key_decrypts_after_rotation(tmp_path):
    def open_with_key(key):
        return open_database(Settings(home=tmp_path, database_url=None, secret_key=key))

    populate_database(open_with_key("old"))
    with open_with_key("new, old").write() as conn:
        reencrypt_all_secrets(conn)
    with open_with_key("new").write() as conn:
        assert load_credentials(conn, get_source(conn, "prod")) == CREDENTIALS
    with open_with_key("old").write() as conn:
        with pytest.raises(DagwatchError, match="another key"):
            add_source(conn, "other", NOW, "https://airflow.example", CREDENTIALS)
        reset_key(conn)
        check_key(conn)
