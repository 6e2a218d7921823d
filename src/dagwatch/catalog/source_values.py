"""The editable values of a source, for its version and its audit entries."""

import sqlalchemy as sa

from dagwatch.auth.changes import Ciphertext, Values
from dagwatch.db.tables.sources import sources
from dagwatch.domain.sources import SourceOptions


def find_source_values(conn: sa.Connection, name: str) -> Values:
    row = conn.execute(sa.select(*sources.c["url", "credentials", "options"]).where(sources.c.name == name)).first()
    if row is None:
        return None
    return {"url": row.url, "credentials": Ciphertext(row.credentials), "options": SourceOptions(**row.options)}
