"""The process that reads the Airflow database. Hooks import this package, so it imports nothing."""
