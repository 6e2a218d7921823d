"""Reports an Apache Airflow's DAGs, runs and tasks to Dagwatch."""
