"""A cache for pages that read much of a large graph. A result can be TTL_S old, so no decision may depend on it."""

import threading
from collections.abc import Hashable

from cachetools import TTLCache
from sqlalchemy import Connection

TTL_S = 300
# A result that covers fewer nodes is cheap to recompute, so it is not cached.
MIN_NODE_COUNT = 2000


class GraphQueryCache[Value]:
    def __init__(self, max_size: int) -> None:
        self._entries: TTLCache[Hashable, Value] = TTLCache(max_size, TTL_S)
        self._lock = threading.Lock()

    def get(self, conn: Connection, key: Hashable) -> Value | None:
        with self._lock:
            return self._entries.get((conn.engine.url, key))

    def put(self, conn: Connection, key: Hashable, value: Value, node_count: int) -> Value:
        if node_count >= MIN_NODE_COUNT:
            with self._lock:
                self._entries[conn.engine.url, key] = value
        return value
