"""What changed in a DAG's code, versions and conf before an incident."""
