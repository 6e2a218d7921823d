"""The kinds of background jobs. The values are stored in the job queue and label metrics, so they never change."""

from enum import StrEnum


class JobKind(StrEnum):
    PULL_SOURCE = "pull"
    INGEST_INBOX = "store_inbox"
    SCAN_DAG_FILES = "read_links"
    PARSE_QUERIES = "parse_queries"
    POLL_WAREHOUSE = "read_warehouse"
    EVALUATE_RUN = "judge_run"
    EVALUATE_DAG = "judge_dag"
    REEVALUATE_DAG = "rejudge_dag"
    EVALUATE_SOURCE = "judge_source"
    EVALUATE_DEADLINE = "update_deadline"
    GROUP_ALERTS = "group_alerts"
    DISPATCH_NOTIFICATIONS = "notify"
    DELIVER_MESSAGES = "deliver"
    RECORD_HEARTBEAT = "note_alive"
    SEND_HEARTBEAT = "send_heartbeat"
    VERIFY_STOP = "confirm_stop"
    ADVANCE_RERUN = "rerun"
    EXPORT_ODD_SOURCE = "odd_source"
    EXPORT_ODD_DAG = "odd_dag"
    EXPORT_ODD_RUN = "odd_run"
    PRUNE_RECORDS = "prune"
    PRUNE_DAG = "prune_dag"
    PRUNE_QUERIES = "forget_queries"
