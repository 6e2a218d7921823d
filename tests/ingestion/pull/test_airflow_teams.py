from tests.conftest import save_team


def test_a_team_owns_the_dags_of_its_airflow_team(db, fake_airflow, run_sync, get_json):
    save_team(db, "finance", match={"airflow_teams": "fin"})
    fake_airflow.add_dag("ledger", team_name="fin")
    for team_name, expected_teams in [("fin", ["finance"]), (None, [])]:
        fake_airflow.dags["ledger"]["team_name"] = team_name
        run_sync(full=True)
        assert {dag["dag_id"]: dag["teams"] for dag in get_json("dags")} == {"ledger": expected_teams, "sales": []}
