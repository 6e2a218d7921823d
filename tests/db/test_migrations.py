import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dagwatch.db import tables  # noqa: F401
from dagwatch.db.engine import open_database
from dagwatch.db.schema import metadata
from dagwatch.db.text_search import is_declared_object
from dagwatch.domain.errors import DagwatchError

pytestmark = pytest.mark.both_databases


def test_migrations_build_the_tables_that_the_code_declares(db):
    with db.read() as conn:
        context = MigrationContext.configure(conn, opts={"include_name": is_declared_object})
        assert compare_metadata(context, metadata) == []


def test_database_of_a_later_release_is_rejected(db):
    with db.write() as conn:
        conn.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(DagwatchError, match="later Dagwatch"):
        open_database(db.settings)
