"""Converts between external formats and facts. This package does not access the database."""
