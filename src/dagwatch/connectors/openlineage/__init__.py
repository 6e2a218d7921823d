"""Converts OpenLineage events to facts."""
