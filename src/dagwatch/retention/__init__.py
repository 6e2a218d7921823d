"""Deletes data older than DAGWATCH_RETENTION_DAYS, in batches small enough not to delay ingestion."""
