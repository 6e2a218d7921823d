"""Case-insensitive substring search.

A searchable table has an integer `id` and a `search_text` column, which `build_search_text` fills. Its migration
indexes the trigrams of that column under the name TABLE_search: with FTS5 on SQLite, and with a GIN index of tsvectors
on PostgreSQL, which needs no extension. The database maintains that index, so a restore rebuilds it.
"""

import re
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from itertools import islice
from string import ascii_uppercase
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import TSQUERY

from dagwatch.db.bulk import Query, Row, in_list

# A frequent text is found sooner by reading this many of the newest rows than through the trigram index.
SCAN_ROW_COUNT = 4000
# The scan is repeated up to this many times, while its rate of matches is high enough to fill the page.
_MAX_SCAN_COUNT = 6
# A longer text is looked up by trigrams that do not overlap, which are almost as selective and cost a third.
_MAX_OVERLAPPING_LENGTH = 10
_MAX_TRIGRAM_COUNT = 100
# A trigram that a tenth of this many rows have is slow to look up, and excludes few rows that the others find.
_SAMPLE_ROW_COUNT = 100
_MAX_FREQUENT_TRIGRAM_COUNT = 3

# A longer list of values is compared with each row that the other terms find, instead of being looked up.
_MAX_LIST_LENGTH = 200
# The rows of a list of values are scattered over the table, so reading one costs about this many consecutive rows.
_SCATTERED_ROW_COST = 4

# By column name, the required value or a list of the allowed values.
type Filters = Mapping[str, str | int | bool | list[int]]
# A row must have a trigram of each inner list.
type _Terms = list[list[str]]


def normalize_text(text: str) -> str:
    """Folds case, composes accents and collapses whitespace."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\0", "\ufffd").casefold()).split())


def build_search_text(text: str, filters: Filters) -> str:
    """`filters` has the row's value of each column that `search_rows` can be given as a filter."""
    # The padding makes each character of `text` the start of a trigram, so that a shorter text is a prefix of one.
    return "\n".join([normalize_text(text), "", *(_build_tag(name, value) for name, value in filters.items())])


def is_declared_object(name: str | None, *_: object) -> bool:
    """Alembic's `include_name`. False for the parts of a trigram index, which the table metadata does not declare."""
    return not re.fullmatch(r"\w+_search(_(data|idx|config|terms))?", name or "")


def search_rows(
    conn: sa.Connection,
    table: sa.Table,
    text: str,
    filters: Filters,
    before_id: int | None,
    limit: int,
    conditions: Sequence[sa.ColumnElement[bool]] = (),
) -> list[int]:
    """Returns the `limit` highest ids below `before_id` of the rows that contain `text` and have the `filters` values.

    `filters` is ordered by selectivity, highest first. `conditions` are not indexed, so most rows should meet them.
    """
    if [] in filters.values():
        return []
    text, row_id = normalize_text(text), table.c.id
    is_match = _build_match_condition(conn, table, text, filters, conditions)
    list_lengths = {name: len(value) for name, value in filters.items() if isinstance(value, list)}
    indexed_names = _choose_index(table, [name for name in filters if list_lengths.get(name, 1) <= _MAX_LIST_LENGTH])
    indexed_filters = {name: filters[name] for name in indexed_names}
    newest_rows = sa.select(row_id).where(*_build_filter_conditions(table, indexed_filters)).order_by(row_id.desc())
    has_indexed_list = not list_lengths.keys().isdisjoint(indexed_names)
    is_index_sufficient = not text and len(indexed_names) == len(filters)
    ids: list[int] = []
    max_id = 2**63 - 1 if before_id is None else before_id - 1
    for scan_count in range(1, _MAX_SCAN_COUNT + 1):
        window = newest_rows.where(row_id <= max_id)
        if has_indexed_list:
            row_count = limit if is_index_sufficient and not conditions else SCAN_ROW_COUNT // _SCATTERED_ROW_COST
            window, next_max_id = _fetch_window(conn, row_id, window, row_count)
        elif (next_max_id := None if is_index_sufficient else _find_window_end(conn, window)) is not None:
            window = window.where(row_id > next_max_id)
        ids += conn.scalars(window.where(is_match).limit(limit - len(ids)))
        if next_max_id is None or len(ids) == limit:
            return ids
        max_id = next_max_id
        if len(ids) * _MAX_SCAN_COUNT < limit * scan_count:
            break
    search_index = _search_fts5 if conn.dialect.name == "sqlite" else _search_gin
    prefix = text if len(text) < 3 else ""
    sample = conn.scalars(sa.select(table.c.search_text).order_by(row_id.desc()).limit(_SAMPLE_ROW_COUNT)).all()
    terms = _build_terms(text, filters, sample)
    return [*ids, *search_index(conn, table, terms, prefix, is_match, max_id, limit - len(ids))]


def scan_rows(conn: sa.Connection, query: Query, column: sa.Column[str], text: str, limit: int) -> list[Row]:
    """Returns the first rows of `query` whose `column` contains `text`. It uses no index: the table must be small."""
    text = normalize_text(text)
    # The databases fold only ASCII reliably, so LIKE skips the other characters and Python confirms each row.
    parts = [re.sub(r"[%_/]", r"/\g<0>", part) for part in re.findall(r"[!-~]+", text)]
    query = query.where(sa.func.lower(column).like(f"%{'%'.join(parts)}%", escape="/"))
    if not text.isascii():
        # In UTF-8, only a text with other characters than ASCII has more bytes than characters.
        query = query.where(sa.func.length(column) < _count_bytes(conn, column))
    is_exact = text.isascii() and " " not in text
    with conn.execute(query.limit(limit) if is_exact else query) as rows:
        return list(islice((row for row in rows if text in normalize_text(getattr(row, column.name))), limit))


def _find_window_end(conn: sa.Connection, newest_rows: Query) -> int | None:
    next_max_id: int | None = conn.scalar(newest_rows.offset(SCAN_ROW_COUNT).limit(1))
    return next_max_id


def _fetch_window(
    conn: sa.Connection, row_id: sa.ColumnElement[int], newest_rows: Query, row_count: int
) -> tuple[Query, int | None]:
    """Returns a query of the first `row_count` of `newest_rows`, and the next id.

    An index returns the rows of a list of values unordered. Sorting only their ids avoids reading all of those rows.
    """
    ids = conn.scalars(newest_rows.limit(row_count + 1)).all()
    window = sa.select(row_id).where(in_list(row_id)).params(ids=ids[:row_count]).order_by(row_id.desc())
    return window, ids[row_count] if len(ids) > row_count else None


def _build_filter_conditions(table: sa.Table, filters: Filters) -> list[sa.ColumnElement[bool]]:
    return [
        table.c[name].in_(value) if isinstance(value, list) else table.c[name] == value
        for name, value in filters.items()
    ]


def _count_bytes(conn: sa.Connection, column: sa.Column[str]) -> sa.ColumnElement[int]:
    if conn.dialect.name == "sqlite":
        return sa.func.length(sa.cast(column, sa.LargeBinary))
    return sa.func.octet_length(column)


def _build_match_condition(
    conn: sa.Connection, table: sa.Table, text: str, filters: Filters, conditions: Sequence[sa.ColumnElement[bool]]
) -> sa.ColumnElement[bool]:
    find_position = sa.func.instr if conn.dialect.name == "sqlite" else sa.func.strpos
    has_values = _build_filter_conditions(table, filters)
    is_match = sa.and_(*has_values, find_position(table.c.search_text, text) > 0, *conditions)
    # CASE hides `is_match` from the planner, which could otherwise choose another index and read all of its rows.
    return sa.case((is_match, 1), else_=0) == 1


def _choose_index(table: sa.Table, column_names: Sequence[str]) -> list[str]:
    """Returns the columns before `id` of the most selective index that `column_names` covers."""
    prefixes = [index.columns.keys()[:-1] for index in table.indexes]
    usable_prefixes = [prefix for prefix in prefixes if set(prefix) <= set(column_names)]
    return max(usable_prefixes, key=lambda prefix: [name in prefix for name in column_names], default=[])


def _build_tag(name: str, value: object) -> str:
    """Hashes a column's value to three uppercase letters, which are a trigram that no folded text has."""
    digest = zlib.crc32(f"{name}={value}".encode(errors="replace"))
    return "".join(ascii_uppercase[digest // 26**power % 26] for power in range(3))


def _build_terms(text: str, filters: Filters, sample: Sequence[str]) -> _Terms:
    tags = [
        [_build_tag(name, item) for item in (value if isinstance(value, list) else [value])]
        for name, value in filters.items()
    ]
    tags = [alternatives for alternatives in tags if not text or len(alternatives) <= _MAX_LIST_LENGTH]
    counts = {trigram: sum(trigram in row for row in sample) for trigram in _split_trigrams(text)}
    rare_count = sum(count * 10 < len(sample) for count in counts.values())
    trigrams = sorted(counts, key=counts.__getitem__)[: rare_count + _MAX_FREQUENT_TRIGRAM_COUNT]
    return [*([trigram] for trigram in trigrams), *tags]


def _split_trigrams(text: str) -> list[str]:
    step = 1 if len(text) <= _MAX_OVERLAPPING_LENGTH else 3
    trigrams = [text[index : index + 3] for index in (*range(0, len(text) - 2, step), max(len(text) - 3, 0))]
    return [trigram for trigram in dict.fromkeys(trigrams) if len(trigram) == 3][:_MAX_TRIGRAM_COUNT]


def _search_fts5(
    conn: sa.Connection,
    table: sa.Table,
    terms: _Terms,
    prefix: str,
    is_match: sa.ColumnElement[bool],
    max_id: int,
    limit: int,
) -> Sequence[int]:
    def quote_term(term: str) -> str:
        return '"' + term.replace('"', '""') + '"'

    name = f"{table.name}_search"
    if prefix:
        vocabulary = sa.table(f"{name}_terms", sa.column("term"))
        has_prefix = vocabulary.c.term.between(prefix, prefix + "\U0010ffff" * 2)
        if not (expansions := conn.scalars(sa.select(vocabulary).where(has_prefix)).all()):
            return []
        terms = [*terms, list(expansions)]
    expression = " AND ".join(f"({' OR '.join(map(quote_term, alternatives))})" for alternatives in terms)
    index = sa.table(name, sa.column("rowid"), sa.column(name))
    query = sa.select(index.c.rowid).where(index.c[name].match(expression), index.c.rowid <= max_id)
    query = query.where(sa.exists().where(table.c.id == index.c.rowid, is_match))
    return conn.scalars(query.order_by(index.c.rowid.desc()).limit(limit)).all()


def _search_gin(
    conn: sa.Connection,
    table: sa.Table,
    terms: _Terms,
    prefix: str,
    is_match: sa.ColumnElement[bool],
    max_id: int,
    limit: int,
) -> Sequence[int]:
    def quote_term(term: str) -> str:
        return "'" + term.replace("\\", "\\\\").replace("'", "''") + "'"

    operands = [f"({' | '.join(map(quote_term, alternatives))})" for alternatives in terms]
    operands += [f"{quote_term(prefix)}:*"] if prefix else []
    tsquery: sa.Cast[Any] = sa.cast(" & ".join(operands), TSQUERY)
    has_trigrams = sa.func.extract_trigrams(table.c.search_text).bool_op("@@")(tsquery)
    # OFFSET 0 is an optimization fence: the planner must not read the table in the order of `id` instead.
    candidates = sa.select(table.c.id).where(has_trigrams).offset(sa.literal_column("0")).subquery()
    newest = sa.select(candidates).where(candidates.c.id <= max_id).order_by(candidates.c.id.desc())
    newest_ids = newest.offset(sa.literal_column("0")).subquery()
    is_confirmed = sa.select(is_match).where(table.c.id == newest_ids.c.id).scalar_subquery()
    return conn.scalars(sa.select(newest_ids).where(is_confirmed).order_by(newest_ids.c.id.desc()).limit(limit)).all()
