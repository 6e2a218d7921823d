"""Metric charts, metric settings, and previews of the alerts that a setting would have raised."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from dagwatch.auth.changes import compute_version
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.dags import get_dag_row
from dagwatch.catalog.sources import get_source
from dagwatch.db.pagination import Page, paginate_list
from dagwatch.db.tables.catalog import dags
from dagwatch.db.tables.sources import sources
from dagwatch.domain.anomaly.backtest import EvaluationResult
from dagwatch.domain.anomaly.thresholds import Sensitivity
from dagwatch.domain.errors import DagwatchError, ForbiddenError
from dagwatch.domain.validation_messages import get_validation_message
from dagwatch.health import backtests, charts
from dagwatch.health.history import load_history
from dagwatch.health.rules import METRICS, EffectiveRules, Metric, ScopeSettings, Setting, list_settings, save_settings
from dagwatch.services.access import Audit, Context, EditRequest, service
from dagwatch.services.parameters import Cursor, Limit


class MetricSettings(BaseModel):
    metric: Metric
    label: str
    description: str
    fields: list[str]
    own: Setting
    effective: Setting
    inherited: Setting


class MetricSettingsResponse(BaseModel):
    items: list[MetricSettings]
    # Identifies the scope's own settings. A save that sends an outdated version is rejected with HTTP 409.
    version: str


class MetricSettingsRequest(EditRequest):
    metrics: dict[Metric, Setting]


@dataclass
class Scope:
    """What a metric setting applies to. An empty scope is global."""

    source: str | None = None
    tag: str | None = None
    dag_id: str | None = None
    task_id: str | None = None


@service("can_view_pipelines", per_team=True)
def get_metric_charts(
    context: Context,
    source: str,
    dag_id: str,
    task_id: str = "",
    limit: Annotated[int, Field(ge=1, le=2000)] = 100,
    before: AwareDatetime | None = None,
) -> charts.Charts:
    with context.db.read() as conn:
        return charts.build_charts(
            load_history(conn, context.scope, source, dag_id, task_id), task_id, limit, before, context.now
        )


@service("can_view_pipelines", per_team=True)
def get_metric_settings(context: Context, scope: Scope) -> MetricSettingsResponse:
    with context.db.read() as conn:
        return _build_settings_response(conn, context.scope, _build_scope_settings(scope, {}))


@service("can_view_pipelines", per_team=True)
def list_metric_settings(context: Context, cursor: Cursor = None, limit: Limit = 1000) -> Page[ScopeSettings]:
    with context.db.read() as conn:
        all_settings = list_settings(conn)
        if context.scope.is_restricted:
            own_dags = sa.select(sources.c.name, dags.c.dag_id).join_from(dags, sources)
            dag_keys = {(None, None), *map(tuple, conn.execute(own_dags.where(context.scope.includes_dag(dags.c.id))))}
            all_settings = [item for item in all_settings if (item.source, item.dag_id) in dag_keys and not item.tag]
        return paginate_list(all_settings, cursor, limit)


@service("can_admin", Audit("change metric settings", ["source", "tag", "dag_id", "task_id"]), per_team=True)
def save_metric_settings(context: Context, scope: Scope, request: MetricSettingsRequest) -> MetricSettingsResponse:
    scope_settings = _build_scope_settings(scope, request.metrics)
    with context.write_item(
        "set of alert rules", lambda conn: _get_own_values(list_settings(conn), scope_settings), version=request.version
    ) as conn:
        _require_own_dag(conn, context.scope, scope)
        save_settings(conn, scope_settings, context.now)
        return _build_settings_response(conn, context.scope, scope_settings)


@service("can_admin", per_team=True)
def preview_metric_settings(context: Context, scope: Scope, request: MetricSettingsRequest) -> backtests.Preview:
    with context.db.read() as conn:
        _require_own_dag(conn, context.scope, scope)
        return backtests.preview_settings(conn, _build_scope_settings(scope, request.metrics), context.now)


@service("can_view_pipelines")
def replay_history(
    context: Context, source: str, dag_id: str | None, period: timedelta, sensitivity: Sensitivity | None
) -> Iterator[tuple[str, datetime, Metric, EvaluationResult]]:
    with context.db.read() as conn:
        yield from backtests.replay_stored_history(conn, source, dag_id, context.now - period, sensitivity)


def _require_own_dag(conn: sa.Connection, access_scope: AccessScope, scope: Scope) -> None:
    """The rules of a source, of a tag and of everything also apply to other teams' DAGs."""
    if not access_scope.is_restricted:
        return
    if not (scope.source and scope.dag_id):
        raise ForbiddenError("For a team, only the rules of its own DAGs and tasks can be changed.")
    get_dag_row(conn, access_scope, get_source(conn, scope.source), scope.dag_id)


def _build_scope_settings(scope: Scope, metrics: dict[Metric, Setting]) -> ScopeSettings:
    scope_fields = {name: value or None for name, value in asdict(scope).items()}
    try:
        return ScopeSettings.model_validate({**scope_fields, "metrics": metrics})
    except ValidationError as error:
        first_error = error.errors()[0]
        raise DagwatchError(": ".join([*map(str, first_error["loc"]), get_validation_message(first_error)])) from None


def _get_own_values(stored_settings: list[ScopeSettings], scope: ScopeSettings) -> dict[str, Any]:
    matches = (item.model_dump(exclude_none=True)["metrics"] for item in stored_settings if item.scope == scope.scope)
    return next(matches, {})


def _build_settings_response(
    conn: sa.Connection, access_scope: AccessScope, scope: ScopeSettings
) -> MetricSettingsResponse:
    tags = [scope.tag] if scope.tag else []
    if scope.source and scope.dag_id:
        tags = load_history(conn, access_scope, scope.source, scope.dag_id).dag.tags
    elif scope.source:
        get_source(conn, scope.source)
    stored_settings = list_settings(conn)
    own_values = _get_own_values(stored_settings, scope)
    effective_rules = EffectiveRules(stored_settings, scope.source, tags, scope.dag_id)
    inherited_rules = EffectiveRules(
        [item for item in stored_settings if item.scope != scope.scope], scope.source, tags, scope.dag_id
    )
    return MetricSettingsResponse(
        items=[
            MetricSettings(
                metric=metric,
                label=METRICS[metric].label,
                description=METRICS[metric].description,
                fields=["enabled", *METRICS[metric].fields],
                own=Setting(**own_values.get(metric, {})),
                # Skip validation: limits merged from two scopes may have min above max, which one scope may not.
                effective=Setting.model_construct(**effective_rules.get_values(metric, scope.task_id)),
                inherited=Setting.model_construct(**inherited_rules.get_values(metric, scope.task_id)),
            )
            for metric in scope.list_allowed_metrics()
        ],
        version=compute_version(own_values),
    )
