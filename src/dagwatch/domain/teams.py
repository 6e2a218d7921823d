"""The definition of a team: its DAGs, members, channels and escalation policy."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from dagwatch.domain.patterns import COERCE_TO_LIST, Name, Pattern, matches_any
from dagwatch.domain.permissions import Permission

MAX_MINUTES = 30 * 24 * 60


class _Config(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class TeamMatch(_Config):
    """Each non-empty list must have at least one matching entry, as in a route."""

    sources: Annotated[list[Pattern], COERCE_TO_LIST] = []
    dags: Annotated[list[Pattern], COERCE_TO_LIST] = []
    tags: Annotated[list[Pattern], COERCE_TO_LIST] = []
    owners: Annotated[list[Pattern], COERCE_TO_LIST] = []
    # The team of the DAG's bundle, in Airflow 3's multi-team mode.
    airflow_teams: Annotated[list[Pattern], COERCE_TO_LIST] = []

    def matches_dag(
        self, source: str, dag_id: str, tags: Iterable[str], owners: Iterable[str], airflow_team: str | None
    ) -> bool:
        return (
            matches_any(self.sources, [source])
            and matches_any(self.dags, [dag_id])
            and matches_any(self.tags, tags)
            and matches_any(self.owners, owners)
            and matches_any(self.airflow_teams, [airflow_team])
        )


class TeamMember(_Config):
    user: Name | None = None
    group: Name | None = None
    oidc_group: Name | None = None
    permission: Permission = "can_run_pipelines"

    @model_validator(mode="after")
    def _check_identity(self) -> Self:
        if [self.user, self.group, self.oidc_group].count(None) != 2:
            raise ValueError("a member is exactly one user, group or OIDC group")
        return self


class EscalationStep(_Config):
    """`channels` are notified once nobody has acknowledged an incident for `after_minutes`."""

    after_minutes: Annotated[float, Field(ge=0, le=MAX_MINUTES)] = 0
    channels: Annotated[list[Name], Field(min_length=1), COERCE_TO_LIST]


class EscalationPolicy(_Config):
    steps: Annotated[list[EscalationStep], Field(max_length=20)] = []
    # The interval of reminders. 0 turns them off, and None is the server's default.
    repeat_minutes: Annotated[float, Field(ge=0, le=MAX_MINUTES)] | None = None
    # Whether reminders continue after an acknowledgement.
    repeat_acknowledged: bool = False


class TeamConfig(_Config):
    name: Name
    match: TeamMatch
    members: list[TeamMember] = []
    # A channel that is in no step of `escalation` is notified at once.
    channels: Annotated[list[Name], COERCE_TO_LIST] = []
    escalation: EscalationPolicy = EscalationPolicy()

    def list_channel_names(self) -> list[str]:
        step_channels = (name for step in self.escalation.steps for name in step.channels)
        return list(dict.fromkeys([*self.channels, *step_channels]))
