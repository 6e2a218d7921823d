"""Silences suppress notifications, once or in recurring windows. Silenced incidents still open and resolve."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from dagwatch.alerts.matchers import LabelledAlert, Matcher
from dagwatch.alerts.model import ALERT_KINDS, INFO_KINDS
from dagwatch.alerts.run_alerts import map_task_alerts
from dagwatch.alerts.visibility import build_alert_condition, build_team_condition
from dagwatch.auth.scope import UNRESTRICTED, AccessScope
from dagwatch.db.job_kinds import JobKind
from dagwatch.db.job_queue import schedule_jobs
from dagwatch.db.pagination import Page, paginate_list, paginate_query
from dagwatch.db.tables.alerts import alerts, incidents, silences
from dagwatch.db.tables.sources import sources
from dagwatch.domain.errors import FieldError, ModelFieldError, NotFoundError
from dagwatch.domain.local_times import parse_timezone_name
from dagwatch.domain.maintenance_windows import Period, Window
from dagwatch.domain.masking import mask_text
from dagwatch.domain.patterns import Name, matches_any

MAX_SILENCE_DURATION = timedelta(days=366)
# The `created_by` and `ended_by` of a change that a settings file makes.
APPLY_ACTOR = "dagwatch apply"

Comment = Annotated[str, Field(max_length=2000), AfterValidator(lambda text: mask_text(text.strip()))]
SilenceStatus = Literal["active", "scheduled", "ended"]


class SilenceOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ends_at: AwareDatetime
    comment: Comment = ""


class SilenceConfig(BaseModel):
    """Requires `ends_at`, `window` or both. A time without a UTC offset requires `timezone`."""

    model_config = ConfigDict(extra="forbid")

    # Only a named silence is exported, and managed by a settings file.
    name: Name | None = None
    match: Matcher
    comment: Comment = ""
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    window: Window | None = None
    timezone: Annotated[str, AfterValidator(parse_timezone_name)] = "UTC"

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        self.starts_at, self.ends_at = self._convert_to_utc("starts_at"), self._convert_to_utc("ends_at")
        if not (self.ends_at or self.window):
            raise ValueError("give `ends_at`, or a recurring `window`")
        if self.starts_at and self.ends_at and self.ends_at <= self.starts_at:
            raise ModelFieldError(
                "The end must be later than the start.",
                field="ends_at",
                detail="`ends_at` must be later than `starts_at`",
            )
        return self

    def _convert_to_utc(self, field: str) -> datetime | None:
        at: datetime | None = getattr(self, field)
        if at and not 1970 < at.year < 3000:
            raise ModelFieldError(
                "Enter a year from 1971 to 2999.", field=field, detail=f"the year of `{field}` is out of range"
            )
        if at and not at.tzinfo and "timezone" not in self.model_fields_set:
            raise ValueError(f"give `{field}` with a UTC offset, such as 2027-03-01T06:00:00Z, or give `timezone`")
        return at and at.replace(tzinfo=at.tzinfo or ZoneInfo(self.timezone)).astimezone(UTC)


class NamedSilence(SilenceConfig):
    name: Name


class SilenceView(BaseModel):
    id: int
    name: str | None
    incident_id: int | None
    # For the silence of an incident, the alerts that the incident had when it was silenced.
    alert_ids: frozenset[int] | None
    # If set, it covers only the alerts of these teams.
    team_ids: frozenset[int] | None
    match: Matcher
    comment: str
    created_by: str
    created_at: datetime
    starts_at: datetime | None
    ends_at: datetime | None
    window: Window | None
    timezone: str
    # Set if it was ended early.
    ended_by: str | None
    status: SilenceStatus = "ended"
    # The current period in which it applies, or else the next one.
    period_starts_at: datetime | None = None
    period_ends_at: datetime | None = None


class Silence(SilenceView):
    """A silence that applies now. `ends_at` is the end of its current period."""

    ends_at: datetime

    def covers_alert(self, item: LabelledAlert) -> bool:
        if not item.is_owned_by(AccessScope(self.team_ids)):
            return False
        return self.match.matches_all_dags(item) if self.alert_ids is None else item.alert.id in self.alert_ids


def _find_period(silence: SilenceView, now: datetime) -> Period | None:
    # `created_at` is in the future if the clock has stepped back.
    starts_at = silence.starts_at or min(silence.created_at, now)
    earliest_at = max(starts_at, now)
    if silence.window:
        period = silence.window.find_period(ZoneInfo(silence.timezone), earliest_at)
    else:
        period = Period(starts_at, silence.ends_at or now)
    if period is None or silence.ended_by:
        return None
    period = Period(max(period.starts_at, starts_at), min(period.ends_at, silence.ends_at or period.ends_at))
    return period if period.ends_at > max(period.starts_at, now) else None


def _build_view(row: Mapping[Any, Any], now: datetime) -> SilenceView:
    view = SilenceView(**row)
    if period := _find_period(view, now):
        view.status = "active" if period.starts_at <= now else "scheduled"
        view.period_starts_at, view.period_ends_at = period
    return view


def matches_everything(conn: sa.Connection, match: Matcher) -> bool:
    """Return whether each list of `match` is empty, has a pattern of only wildcards, or has every source or kind."""

    def is_unrestricted(patterns: Sequence[str]) -> bool:
        return not patterns or any("*" in pattern and not pattern.strip("*?") for pattern in patterns)

    source_names = conn.scalars(sa.select(sources.c.name)).all()
    return (
        all(is_unrestricted(patterns) for patterns in (match.dags, match.tasks, match.tags, match.owners))
        and (not match.kinds or INFO_KINDS.union(match.kinds).issuperset(ALERT_KINDS))
        and (
            is_unrestricted(match.sources)
            or (bool(source_names) and all(matches_any(match.sources, [name]) for name in source_names))
        )
    )


def add_silence(
    conn: sa.Connection,
    scope: AccessScope,
    target: Matcher | int,
    options: SilenceOptions | SilenceConfig,
    actor: str,
    now: datetime,
) -> SilenceView:
    """`target` is a matcher or an incident id. The silence covers only alerts within `scope`."""
    if options.ends_at and options.ends_at <= now:
        raise FieldError("ends_at", "a silence must end in the future.")
    silence = _insert_silence(conn, scope, target, options, actor, now)
    if silence.status == "ended":
        raise FieldError("ends_at", "the window does not occur before the silence ends.")
    return silence


def _insert_silence(
    conn: sa.Connection,
    scope: AccessScope,
    target: Matcher | int,
    options: SilenceOptions | SilenceConfig,
    actor: str,
    now: datetime,
) -> SilenceView:
    values: dict[str, Any] = options.model_dump() | {"created_by": actor, "created_at": now}
    values["team_ids"] = None if scope.team_ids is None else sorted(scope.team_ids)
    if not values.get("window") and values["ends_at"] > (values.get("starts_at") or now) + MAX_SILENCE_DURATION:
        raise FieldError("ends_at", "a silence that does not recur must end within a year of its start.")
    if isinstance(target, int):
        query = sa.select(alerts.c.id).filter_by(incident_id=target, cleared_at=None)
        alert_ids = conn.scalars(query.where(build_alert_condition(scope, entirely=True))).all()
        values |= {"incident_id": target, "alert_ids": alert_ids, "match": {}}
    else:
        values["match"] = target.model_dump()
    if name := values.get("name"):
        end_named_silence(conn, name, now)
    return _build_view(conn.execute(silences.insert().values(values).returning(silences)).mappings().one(), now)


def check_comment(conn: sa.Connection, config: SilenceConfig) -> None:
    if not config.comment and matches_everything(conn, config.match):
        raise FieldError("comment", "a silence that matches every alert needs a comment that gives the reason.")


def _is_unexpired(now: datetime) -> sa.ColumnElement[bool]:
    return sa.or_(silences.c.ends_at > now, silences.c.ends_at.is_(None)) & silences.c.ended_by.is_(None)


def list_current_silences(conn: sa.Connection, now: datetime) -> list[SilenceView]:
    """List the active and the scheduled silences, by the end of their current or next period."""
    views = (_build_view(row, now) for row in conn.execute(sa.select(silences).where(_is_unexpired(now))).mappings())
    return sorted((view for view in views if view.status != "ended"), key=lambda view: (view.period_ends_at, view.id))


def list_active_silences(conn: sa.Connection, now: datetime) -> list[Silence]:
    views = list_current_silences(conn, now)
    return [
        Silence.model_validate(dict(view) | {"ends_at": view.period_ends_at})
        for view in views
        if view.status == "active"
    ]


def list_silences(
    conn: sa.Connection, scope: AccessScope, status: SilenceStatus | None, now: datetime, cursor: str | None, limit: int
) -> Page[SilenceView]:
    """A team is shown its own silences. One that covers all teams can name any pipeline."""
    views = list_current_silences(conn, now)
    if status != "ended":
        visible_views = (view for view in views if scope.has_any_team(view.team_ids or set()))
        return paginate_list([view for view in visible_views if status in (None, view.status)], cursor, limit)
    query = sa.select(silences).where(silences.c.ends_at.is_not(None), silences.c.id.not_in([v.id for v in views]))
    query = query.where(build_team_condition(conn, scope, silences.c.team_ids))
    order_by = [silences.c.ends_at, silences.c.id]
    return paginate_query(conn, query, order_by, cursor, limit, lambda row: _build_view(row, now), descending=True)


def end_silence(
    conn: sa.Connection, scope: AccessScope, silence_id: int, now: datetime, actor: str = APPLY_ACTOR
) -> SilenceView:
    """Return the silence as it was before. It stays listed as ended."""
    row = conn.execute(sa.select(silences).filter_by(id=silence_id, ended_by=None)).mappings().first()
    # A silence of several teams is ended only by somebody who acts for all of them.
    if row is None or not scope.includes_scope(AccessScope(SilenceView(**row).team_ids)):
        raise NotFoundError(f"There is no silence {silence_id}, or it has already been ended.")
    # An expired silence only releases its name.
    has_expired = row["ends_at"] and row["ends_at"] <= now
    values = {"name": None} if has_expired else {"ends_at": now, "ended_by": actor}
    conn.execute(silences.update().filter_by(id=silence_id).values(values))
    open_ids = conn.scalars(sa.select(incidents.c.id).where(incidents.c.status == "open")).all()
    schedule_jobs(conn, JobKind.DISPATCH_NOTIFICATIONS, open_ids, now)
    return _build_view(row, now)


def list_named_silences(conn: sa.Connection) -> list[NamedSilence]:
    """Includes expired silences, so that applying a file that still has one changes nothing."""
    query = sa.select(*silences.c[tuple(NamedSilence.model_fields)]).filter_by(ended_by=None)
    rows = conn.execute(query.where(silences.c.name.is_not(None)).order_by(silences.c.name)).mappings()
    return [NamedSilence(**row) for row in rows]


def save_named_silence(conn: sa.Connection, config: NamedSilence, now: datetime) -> None:
    """End the silence of the same name, and add `config`, which may have expired."""
    check_comment(conn, config)
    _insert_silence(conn, UNRESTRICTED, config.match, config, APPLY_ACTOR, now)


def end_named_silence(conn: sa.Connection, name: str, now: datetime) -> None:
    for silence_id in conn.scalars(sa.select(silences.c.id).filter_by(name=name, ended_by=None)).all():
        end_silence(conn, UNRESTRICTED, silence_id, now)


def find_silences(items: Sequence[LabelledAlert], active_silences: Sequence[Silence]) -> dict[int, Silence]:
    """Map the id of each silenced alert of an incident to its silence. `active_silences` are sorted by `ends_at`.

    The alert of a run is also silenced if the alerts of all the tasks that caused it are.
    """
    found = {item.alert.id: silence for silence in active_silences for item in items if silence.covers_alert(item)}
    if found:
        for run_alert_id, task_alert_ids in map_task_alerts([item.alert for item in items]).items():
            if all(alert_id in found for alert_id in task_alert_ids):
                found.setdefault(run_alert_id, found[task_alert_ids[0]])
    return found
