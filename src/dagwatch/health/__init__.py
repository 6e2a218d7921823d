"""Evaluates the health of each source, DAG and task, and raises and clears their alerts."""
