"""Conversion between facts and the ingestion format of Open Data Discovery (ODD)."""
