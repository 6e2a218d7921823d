"""Reads facts from the REST API of Airflow 2.5 to 3.x."""
