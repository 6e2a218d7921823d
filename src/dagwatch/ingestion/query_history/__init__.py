"""Ingests the lineage of SQL that Airflow reported, or that a warehouse's query history contains."""
