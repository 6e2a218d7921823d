"""Dagwatch: a self-hosted control room for Apache Airflow."""
