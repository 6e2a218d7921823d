"""Extracts tables, column lineage and task tags from SQL text. Performs no I/O."""
