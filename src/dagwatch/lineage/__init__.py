"""The lineage graph of DAGs, tasks, jobs and datasets."""
