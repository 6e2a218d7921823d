"""Single sign-on to Airflow's UI and API through Dagwatch. Inactive unless Airflow is configured to use it."""
