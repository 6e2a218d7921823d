"""The catalog of every source's DAGs, tasks, runs and tries: merging facts into it, and querying it."""
