"""Lineage from the SQL that tasks ran, as reported by Airflow or by a warehouse's query history."""
