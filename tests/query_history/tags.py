from dagwatch.domain.sql.dialects import resolve_dialect
from dagwatch.domain.sql.query_tags import find_tag
from dagwatch.domain.sql.redaction import normalize_sql


def read_tag(native_tag, sql="", dialect=None):
    return find_tag(native_tag, normalize_sql(sql, resolve_dialect(dialect))[1])
