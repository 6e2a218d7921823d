"""Builders for OpenLineage events, and helpers that summarize graph responses."""

import uuid
from datetime import UTC, datetime, timedelta

START_TIME = datetime(2026, 3, 1, tzinfo=UTC)
DB_NAMESPACE = "postgres://db:5432"


def get_timestamp(minutes):
    return START_TIME + timedelta(minutes=minutes)


def build_dataset(name, **facets):
    namespace, name = (DB_NAMESPACE, name) if isinstance(name, str) else name
    return {"namespace": namespace, "name": name, "facets": facets}


def build_event(job, reads=(), writes=(), kind="COMPLETE", minute=0, run=None, run_facets=None, job_facets=None):
    return {
        "eventType": kind,
        "eventTime": get_timestamp(minute).isoformat(),
        "run": {"runId": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{job} {run or minute}")), "facets": run_facets or {}},
        "job": {"namespace": "jobs", "name": job, "facets": job_facets or {}},
        "inputs": [item if isinstance(item, dict) else build_dataset(item) for item in reads],
        "outputs": [item if isinstance(item, dict) else build_dataset(item) for item in writes],
    }


def build_parent_facet(name, namespace="airflow"):
    return {"parent": {"run": {"runId": str(uuid.UUID(int=1))}, "job": {"namespace": namespace, "name": name}}}


def format_edges(graph, *, origins=False):
    node_names = {node["id"]: node["name"] for node in graph["nodes"]}
    assert len(node_names) == len(graph["nodes"])
    origins_by_edge = {
        f"{node_names[edge['from']]} > {node_names[edge['to']]}": edge["origins"]
        for edge in graph["edges"]
        if edge["kind"] != "contains"
    }
    return origins_by_edge if origins else set(origins_by_edge)


def get_node_names(graph):
    return {node["name"] for node in graph["nodes"]}
