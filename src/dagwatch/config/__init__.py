"""Settings as code: one YAML file that `dagwatch apply` reads and `dagwatch export` writes."""
