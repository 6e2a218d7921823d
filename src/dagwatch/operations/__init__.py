"""Operations on DAGs and runs through Airflow's REST API."""
