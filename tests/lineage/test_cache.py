from dagwatch.lineage import cache
from dagwatch.lineage.cache import MIN_NODE_COUNT, GraphQueryCache


def test_only_large_results_are_cached_within_max_size_and_ttl(db, create_database, monkeypatch):
    query_cache = GraphQueryCache(max_size=2)
    with db.read() as conn, create_database().read() as other_conn:
        query_cache.put(conn, "small", 1, MIN_NODE_COUNT - 1)
        assert query_cache.get(conn, "small") is None
        for key in "abc":
            query_cache.put(conn, key, key, MIN_NODE_COUNT)
        assert [query_cache.get(conn, key) for key in "abc"] == [None, "b", "c"]
        assert query_cache.get(other_conn, "c") is None
        monkeypatch.setattr(cache, "TTL_S", 0)
        query_cache = GraphQueryCache(max_size=2)
        query_cache.put(conn, "c", "c", MIN_NODE_COUNT)
        assert query_cache.get(conn, "c") is None
