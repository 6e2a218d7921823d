"""What the oracle knows: the results in Airflow, what Dagwatch shows, and who is configured to be notified."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

DEFAULT_REMINDER_INTERVAL = timedelta(days=1)


@dataclass(eq=False)
class Result:
    """The end of a try or, if `task_id` is None, of a run."""

    dag_id: str
    task_id: str | None
    run_id: str
    try_number: int | None
    # Increases with each new run.
    run_number: int
    is_failed: bool
    # None while neither the error nor the log has shown it.
    cause: str | None = None
    will_retry: bool = False
    failed_task_ids: tuple[str, ...] = ()


class Alert(NamedTuple):
    id: int
    incident_id: int
    dag_id: str
    task_id: str | None
    run_id: str
    try_number: int | None
    is_open: bool
    # False once the alert has cleared or has been resolved by a user.
    is_firing: bool


class Incident(NamedTuple):
    status: str
    merged_into: int | None
    is_flapping: bool


class TimelineEntry(NamedTuple):
    kind: str
    text: str
    alert_id: int | None
    run_id: str | None


class Snapshot(NamedTuple):
    """What Dagwatch shows to a user. Each dict is keyed by id."""

    alerts: dict[int, Alert]
    incidents: dict[int, Incident]
    timelines: dict[int, list[TimelineEntry]]
    # Both have (incident_id, team name) pairs. The name is None for the whole incident.
    acknowledgements: set[tuple[int, str | None]]
    snoozes: set[tuple[int, str | None]]


@dataclass
class Silence:
    match: dict | None
    alert_ids: set[int]
    team: str | None
    # These differ after the server's clock has stepped back. Between them, the silence may or may not apply.
    earliest_end: datetime
    latest_end: datetime


class Announcement(NamedTuple):
    incident_id: int
    alert_id: int
    failure: Result
    # The cause that was known when the message was sent.
    cause: str | None


@dataclass
class Channel:
    is_fallback: bool
    # Those that no "resolved" message has followed.
    announcements: list[Announcement] = field(default_factory=list)
    # The time of the latest message about each incident that has not been resolved in the channel.
    sent_times: dict[int, datetime] = field(default_factory=dict)


class Team(NamedTuple):
    """It owns the DAGs that have its name as their tag."""

    # The delay of each channel's escalation step.
    delays: dict[str, timedelta]
    reminder_interval: timedelta


@dataclass
class Configuration:
    tags_by_dag: dict[str, str]
    channels: dict[str, Channel] = field(default_factory=dict)
    # name -> (match, channel name)
    routes: dict[str, tuple[dict, str]] = field(default_factory=dict)
    teams: dict[str, Team] = field(default_factory=dict)
    silences: dict[int, Silence] = field(default_factory=dict)

    def matches_alert(self, match, dag_id, task_id):
        values = {
            "dags": dag_id,
            "tasks": task_id,
            "tags": self.tags_by_dag[dag_id],
            "kinds": "task_failed" if task_id else "dag_failed",
        }
        return all(values[key] in entries for key, entries in match.items())

    def list_teams(self, channel_name):
        return [name for name, team in self.teams.items() if channel_name in team.delays]

    def can_see_dag(self, channel_name, dag_id):
        teams = self.list_teams(channel_name)
        return not teams or self.tags_by_dag[dag_id] in teams

    def list_recipients(self, dag_id, task_ids):
        """Return the channels whose teams and routes select any of `task_ids`, in which None stands for the run."""
        names = []
        for name, channel in self.channels.items():
            if matches := [match for match, channel_name in self.routes.values() if channel_name == name]:
                is_routed = any(self.matches_alert(match, dag_id, task_id) for match in matches for task_id in task_ids)
            else:
                is_routed = not channel.is_fallback or self.list_teams(name)
            if is_routed and self.can_see_dag(name, dag_id):
                names.append(name)
        return names

    def list_fallbacks(self):
        marked_names = [name for name, channel in self.channels.items() if channel.is_fallback]
        return marked_names or [name for name in self.channels if not self.list_teams(name)] or list(self.channels)

    def get_escalation_delay(self, channel_name, dag_id):
        team = self.teams.get(self.tags_by_dag[dag_id])
        return team.delays.get(channel_name, timedelta()) if team else timedelta()

    def list_reminder_intervals(self, channel_name):
        intervals = [self.teams[name].reminder_interval for name in self.list_teams(channel_name)]
        return [*intervals, DEFAULT_REMINDER_INTERVAL]
