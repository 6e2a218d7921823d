"""The pull ingestion method, which reads sources through Airflow's REST API."""
