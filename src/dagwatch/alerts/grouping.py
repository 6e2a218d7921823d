"""Groups alerts by cause. The result does not depend on the order of the alerts.

Related alerts form a cluster with one primary alert. Clusters with the same error are merged. Every other cluster is
attached to at most one cause, so two unrelated failures stay separate even if a third DAG depends on both.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import combinations, pairwise
from typing import Literal

from dagwatch.alerts.model import (
    ALERT_KINDS,
    DEADLINE_KINDS,
    FAILURE_KINDS,
    INFO_KINDS,
    OUTAGE_KINDS,
    OVERDUE_KINDS,
    PAUSE_KINDS,
    SLOWDOWN_KINDS,
    StoredAlert,
)
from dagwatch.domain.facts import DatasetName

SAME_ERROR_GAP = timedelta(minutes=30)
# An error in two DAGs suggests a shared system, which fails further DAGs only as they are scheduled.
SHARED_ERROR_GAP = timedelta(hours=2)
# An error that only one DAG has had for longer than this is treated as specific to that DAG.
MAX_SAME_ERROR_SPAN = timedelta(hours=12)
MAX_UPSTREAM_DELAY = timedelta(hours=26)
# A cause may start slightly after its effect, or clear slightly before it.
TIME_TOLERANCE = timedelta(minutes=10)

# A task, a DAG (task_id is None) or a dataset.
AlertNodeKey = tuple[int | None, str | None, str | None] | DatasetName
GroupingReason = Literal["outage", "upstream", "error"]
Alerts = list[StoredAlert]


@dataclass(frozen=True)
class AlertGroup:
    cause: StoredAlert
    alerts: Alerts
    reason: GroupingReason | None


def get_alert_node_key(alert: StoredAlert) -> AlertNodeKey:
    return alert.dataset or (alert.source_id, alert.dag_id, alert.task_id)


def group_alerts(
    alerts: Iterable[StoredAlert], downstream: Mapping[AlertNodeKey, Iterable[AlertNodeKey]]
) -> list[AlertGroup]:
    """`downstream` maps an alert's node key to all node keys that depend on it, directly or transitively."""
    sorted_alerts = sorted(alerts, key=_get_time_order)
    sets = _DisjointSet(sorted_alerts)
    for first, second in _iter_related_pairs(sorted_alerts):
        sets.merge_sets(first, second)
    clusters = sets.get_members_by_root()
    primary_alerts = sorted((min(cluster, key=_rank_primary) for cluster in clusters.values()), key=_get_time_order)
    evidence = {primary.id: _select_evidence(primary, clusters[sets.find_root(primary)]) for primary in primary_alerts}
    cause_index = _CauseIndex([alert for evidence_alerts in evidence.values() for alert in evidence_alerts], downstream)
    causes = {
        primary.id: [
            candidate
            for effect in evidence[primary.id]
            for candidate in cause_index.find_causes(effect)
            if sets.find_root(candidate) != sets.find_root(primary)
        ]
        for primary in primary_alerts
    }

    reasons: dict[int, GroupingReason] = {}
    for error_group in _group_by_error(primary_alerts):
        # If every alert with this error has another cause, the error (such as "no rows") is only a symptom.
        if not all(causes[primary.id] for primary in error_group):
            for primary in error_group:
                sets.merge_sets(error_group[0], primary)
                causes[primary.id] = []
            reasons[sets.find_root(error_group[0])] = "error"
    cause_by_root = {sets.find_root(primary): primary for primary in reversed(primary_alerts)}
    # Newest first, so that the oldest alert of a dependency cycle remains the cause.
    for primary in reversed(primary_alerts):
        if external_causes := [
            cause for cause in causes[primary.id] if sets.find_root(cause) != sets.find_root(primary)
        ]:
            cause = min(external_causes, key=_rank_cause)
            sets.merge_sets(cause, primary)
            if cause.dag_id != primary.dag_id:
                reasons.setdefault(sets.find_root(cause), "outage" if cause.kind in OUTAGE_KINDS else "upstream")
    return [
        AlertGroup(cause_by_root[root], members, reasons.get(root))
        for root, members in sets.get_members_by_root().items()
    ]


def _get_time_order(alert: StoredAlert) -> tuple[datetime, str]:
    return alert.since, repr(alert.key)


def _rank_cause(alert: StoredAlert) -> tuple[int, bool, tuple[datetime, str]]:
    return ALERT_KINDS.index(alert.kind), not alert.is_open, _get_time_order(alert)


def _rank_primary(alert: StoredAlert) -> tuple[object, ...]:
    """Rank failed tasks first, then open alerts."""
    return alert.kind != "task_failed", not alert.is_open, *_rank_cause(alert)


def _select_evidence(primary: StoredAlert, cluster: Alerts) -> Alerts:
    """Return the alerts used to find causes. Failed tasks locate a failure more precisely than their run does."""
    return [alert for alert in cluster if alert.kind == "task_failed"] if primary.kind == "task_failed" else cluster


def _group_by[K: Hashable](alerts: Alerts, key: Callable[[StoredAlert], K]) -> dict[K, Alerts]:
    groups: dict[K, Alerts] = defaultdict(list)
    for alert in alerts:
        groups[key(alert)].append(alert)
    return groups


def _overlaps_in_time(first: StoredAlert, second: StoredAlert, tolerance: timedelta = timedelta()) -> bool:
    return all(
        alert.cleared_at is None or other.since <= alert.cleared_at + tolerance
        for alert, other in ((first, second), (second, first))
    )


def _has_common_run(first: StoredAlert, second: StoredAlert) -> bool:
    return bool({first.first_run_id, first.run_id} & {second.first_run_id, second.run_id} - {None})


def _iter_related_pairs(alerts: Alerts) -> Iterator[tuple[StoredAlert, StoredAlert]]:
    for related in _group_by(alerts, get_correlation_key).values():
        if related[0].kind in FAILURE_KINDS:
            yield from _iter_failure_pairs(related)
        elif related[0].kind in OVERDUE_KINDS | SLOWDOWN_KINDS:
            for first, second in combinations(related, 2):
                if _has_common_run(first, second) or (
                    first.kind in OVERDUE_KINDS and second.kind in OVERDUE_KINDS and _overlaps_in_time(first, second)
                ):
                    yield first, second
        else:
            yield from pairwise(related)


def get_correlation_key(alert: StoredAlert) -> tuple[object, ...]:
    """Return the correlation key, which is coarse enough to be equal for a failed task and its failed run."""
    if alert.kind in OUTAGE_KINDS:
        return "outage", alert.source_id
    if alert.kind in FAILURE_KINDS:
        return "backfill" if alert.is_backfill else "failure", alert.source_id, alert.dag_id
    if alert.kind in OVERDUE_KINDS | SLOWDOWN_KINDS:
        return "delay", alert.source_id, alert.dag_id
    if alert.kind in DEADLINE_KINDS:
        return "deadline", alert.subject
    if alert.dataset:
        return alert.kind, alert.dataset.namespace, alert.dataset.name
    return alert.kind, alert.source_id, alert.dag_id, alert.subject


def _iter_failure_pairs(failures: Alerts) -> Iterator[tuple[StoredAlert, StoredAlert]]:
    task_alerts = [alert for alert in failures if alert.kind == "task_failed"]
    run_alerts = [alert for alert in failures if alert.kind != "task_failed"]
    for same_run_alerts in _group_by(task_alerts, lambda task_alert: task_alert.first_run_id).values():
        yield from pairwise(same_run_alerts)
    yield from ((first, second) for first, second in combinations(run_alerts, 2) if _overlaps_in_time(first, second))
    for run_alert in run_alerts:
        # A task that was already failing while runs succeeded must not mask the task that now fails the runs.
        new_task_alerts = [
            task_alert
            for task_alert in task_alerts
            if task_alert.first_run_id == run_alert.first_run_id
            or (task_alert.since >= run_alert.since and _overlaps_in_time(task_alert, run_alert))
        ]
        yield from (
            (task_alert, run_alert)
            for task_alert in new_task_alerts or task_alerts
            if new_task_alerts or _has_common_run(task_alert, run_alert)
        )


def _group_by_error(primary_alerts: Alerts) -> list[Alerts]:
    sets = _DisjointSet(primary_alerts)
    latest_by_fingerprint: dict[str, tuple[datetime, StoredAlert]] = {}
    for primary in primary_alerts:
        for fingerprint in primary.fingerprints:
            match_until, other = latest_by_fingerprint.get(fingerprint, (primary.since, primary))
            if other is not primary and primary.since <= match_until:
                sets.merge_sets(other, primary)
                match_until = max(match_until, max(primary.last_at, other.last_at) + SHARED_ERROR_GAP)
            else:
                match_until = min(primary.last_at, primary.since + MAX_SAME_ERROR_SPAN) + SAME_ERROR_GAP
            latest_by_fingerprint[fingerprint] = match_until, primary
    return [error_group for error_group in sets.get_members_by_root().values() if len(error_group) > 1]


class _CauseIndex:
    """An index for finding the candidate causes of an alert."""

    def __init__(self, alerts: Alerts, downstream: Mapping[AlertNodeKey, Iterable[AlertNodeKey]]) -> None:
        alerts = [alert for alert in alerts if alert.kind not in DEADLINE_KINDS | INFO_KINDS and not alert.is_backfill]
        self._outages_by_source = _group_by(
            [alert for alert in alerts if alert.kind in OUTAGE_KINDS], lambda alert: alert.source_id
        )
        self._import_errors_by_file = _group_by(
            [alert for alert in alerts if alert.kind == "import_error"], lambda alert: (alert.source_id, alert.subject)
        )
        self._alerts_by_dag = _group_by(
            [alert for alert in alerts if alert.dag_id], lambda alert: (alert.source_id, alert.dag_id)
        )
        self._upstream_alerts_by_node: dict[AlertNodeKey, Alerts] = defaultdict(list)
        for alert in alerts:
            for node_key in downstream.get(get_alert_node_key(alert), ()):
                self._upstream_alerts_by_node[node_key].append(alert)

    def find_causes(self, effect: StoredAlert) -> Alerts:
        if effect.kind in OUTAGE_KINDS | INFO_KINDS:
            return []
        candidates = [
            cause
            for cause in self._upstream_alerts_by_node[get_alert_node_key(effect)]
            if _can_propagate(cause, effect)
        ]
        candidates += self._import_errors_by_file[effect.source_id, effect.details.get("fileloc", "")]
        for source_id, dag_id, task_id in effect.cause_task_keys:
            candidates += self._outages_by_source[source_id] if effect.kind in DEADLINE_KINDS else []
            candidates += [
                cause
                for cause in self._alerts_by_dag[source_id, dag_id]
                if (None in (task_id, cause.task_id) or cause.task_id == task_id)
                and (effect.kind in DEADLINE_KINDS or cause.kind in FAILURE_KINDS)
            ]
        if effect.kind not in FAILURE_KINDS:
            candidates += [
                cause
                for cause in self._alerts_by_dag[effect.source_id, effect.dag_id]
                if cause.kind in FAILURE_KINDS and (_has_common_run(cause, effect) or effect.kind in DEADLINE_KINDS)
            ]
        if effect.kind in OVERDUE_KINDS | DEADLINE_KINDS or effect.kind in ("queue_time", "job_duration"):
            candidates += [
                cause
                for cause in self._outages_by_source[effect.source_id]
                if cause.since <= effect.since + TIME_TOLERANCE
            ]
        # An effect that recurs after a candidate has cleared has a different cause.
        return [
            cause
            for cause in candidates
            if _overlaps_in_time(cause, effect, TIME_TOLERANCE)
            and (cause.cleared_at is None or effect.last_at <= cause.cleared_at + TIME_TOLERANCE)
        ]


def _can_propagate(cause: StoredAlert, effect: StoredAlert) -> bool:
    if effect.kind in DEADLINE_KINDS:
        # A deadline alert lists its critical path in cause_task_keys, so other upstream slowdowns do not count.
        return cause.kind not in SLOWDOWN_KINDS
    if (cause.source_id, cause.dag_id) == (effect.source_id, effect.dag_id) and not (cause.dataset or effect.dataset):
        return False
    if effect.kind in ("missed_run", "stuck_queued", *PAUSE_KINDS):
        # Neither scheduling, queueing nor pausing depends on other DAGs.
        return False
    if cause.kind in SLOWDOWN_KINDS:
        return effect.kind in OVERDUE_KINDS | SLOWDOWN_KINDS and abs(effect.since - cause.since) <= SAME_ERROR_GAP
    if _has_succeeded_since(effect, cause.since):
        return False
    if effect.kind in OVERDUE_KINDS:
        # An upstream task may hang for hours before it fails, so the cause can start after the effect.
        return not _has_succeeded_since(cause, effect.since) and cause.since <= effect.since + MAX_UPSTREAM_DELAY
    return cause.since - TIME_TOLERANCE <= effect.since <= cause.last_at + MAX_UPSTREAM_DELAY


def _has_succeeded_since(alert: StoredAlert, time: datetime) -> bool:
    return alert.last_good_at is not None and alert.last_good_at > time


class _DisjointSet:
    """Union-find over alerts. `merge_sets` keeps the root of `first`."""

    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts
        self._parents = {alert.id: alert.id for alert in alerts}

    def find_root(self, alert: StoredAlert) -> int:
        node = alert.id
        while self._parents[node] != node:
            self._parents[node] = self._parents[self._parents[node]]
            node = self._parents[node]
        return node

    def merge_sets(self, first: StoredAlert, second: StoredAlert) -> None:
        self._parents[self.find_root(second)] = self.find_root(first)

    def get_members_by_root(self) -> dict[int, Alerts]:
        return _group_by(self._alerts, self.find_root)
