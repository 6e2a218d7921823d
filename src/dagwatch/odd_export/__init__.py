"""Publishes the catalog and lineage to an ODD Platform."""
