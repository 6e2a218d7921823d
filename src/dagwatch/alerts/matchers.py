"""Alert matching, shared by routes and silences."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict

from dagwatch.alerts.model import AlertKind, StoredAlert
from dagwatch.auth.scope import AccessScope
from dagwatch.domain.patterns import COERCE_TO_LIST, Pattern, matches_any


class DagLabels(NamedTuple):
    dag_id: str | None
    tags: list[str]
    owners: list[str]
    team_ids: frozenset[int]


@dataclass(frozen=True)
class LabelledAlert:
    """An alert with the attributes that matchers compare."""

    alert: StoredAlert
    source: str | None
    # Never empty. An import error has one entry for each DAG of its file.
    dags: list[DagLabels]
    # The teams of each DAG that the alert concerns. An outage concerns every DAG of its source.
    team_sets: frozenset[frozenset[int]]

    @cached_property
    def team_ids(self) -> frozenset[int]:
        return frozenset().union(*self.team_sets)

    def is_owned_by(self, scope: AccessScope) -> bool:
        """Whether `scope` has every DAG that the alert concerns."""
        return all(scope.has_any_team(team_ids) for team_ids in self.team_sets)

    @property
    def owners(self) -> list[str]:
        return [owner for dag in self.dags for owner in dag.owners]


class Matcher(BaseModel):
    """Each non-empty list must have at least one matching entry. Entries may contain the wildcards * and ?."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    sources: Annotated[list[Pattern], COERCE_TO_LIST] = []
    dags: Annotated[list[Pattern], COERCE_TO_LIST] = []
    tasks: Annotated[list[Pattern], COERCE_TO_LIST] = []
    tags: Annotated[list[Pattern], COERCE_TO_LIST] = []
    owners: Annotated[list[Pattern], COERCE_TO_LIST] = []
    kinds: Annotated[list[AlertKind], COERCE_TO_LIST] = []

    def matches_any_dag(self, item: LabelledAlert) -> bool:
        return any(self._matches_alert(item, dag) for dag in item.dags)

    def matches_all_dags(self, item: LabelledAlert) -> bool:
        return all(self._matches_alert(item, dag) for dag in item.dags)

    def _matches_alert(self, item: LabelledAlert, dag: DagLabels) -> bool:
        return (
            matches_any(self.sources, [item.source])
            and matches_any(self.dags, [dag.dag_id])
            and matches_any(self.tasks, [item.alert.task_id])
            and matches_any(self.tags, dag.tags)
            and matches_any(self.owners, dag.owners)
            and (not self.kinds or item.alert.kind in self.kinds)
        )
