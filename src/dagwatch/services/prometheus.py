"""Metrics in the Prometheus text format."""

from dagwatch.prometheus import render_metrics
from dagwatch.services.access import Context, service


@service("can_view_pipelines", per_team=True)
def get_prometheus_metrics(context: Context) -> bytes:
    with context.db.read() as conn:
        return render_metrics(conn, context.scope, context.now)
