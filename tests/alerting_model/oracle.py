"""Checks the messages of each channel against what happened in Airflow, by the rules of the manual.

It imports nothing from Dagwatch. It does not predict how alerts are grouped: it reads that from a `Snapshot`.
"""

import json
from collections import defaultdict
from datetime import timedelta

from tests.alerting_model.oracle_records import Announcement, Configuration, Snapshot

# The grouping delay is at most 30 seconds, the rate limit 15 minutes, and the delay of a flapping incident 12 hours.
FIRST_MESSAGE_TIMEOUT = timedelta(seconds=40)
UPDATE_TIMEOUT = timedelta(minutes=15, seconds=40)
FLAPPING_TIMEOUT = timedelta(hours=12, seconds=40)


class Oracle:
    def __init__(self, tags_by_dag):
        self.config = Configuration(tags_by_dag)
        self.snapshot = Snapshot({}, {}, {}, set(), set())
        self._results_by_dag = defaultdict(list)
        self._uncleared_by_dag = defaultdict(list)
        self._manually_resolved = set()
        # (incident_id, team) -> its DAGs, the text of its timeline and all results, when it was acknowledged
        self._acknowledgements = {}
        self._snoozed_ids, self._recorded_runs, self._message_ids = set(), set(), set()
        self._raised_times, self._waiting_since = {}, {}

    def add_result(self, result):
        self._results_by_dag[result.dag_id].append(result)
        uncleared = self._uncleared_by_dag[result.dag_id]
        uncleared[:] = [failure for failure in uncleared if not self._is_cleared_by(failure, result)]
        if result.is_failed and not result.will_retry:
            uncleared.append(result)

    def list_firing_alerts(self, incident_id, team=None):
        return [
            alert
            for alert in self.snapshot.alerts.values()
            if alert.incident_id == incident_id and alert.is_firing and team in (None, self._get_team(alert))
        ]

    def acknowledge_incident(self, incident_id, team):
        self._acknowledgements[incident_id, team] = (
            {alert.dag_id for alert in self.list_firing_alerts(incident_id, team)},
            " ".join(entry.text for entry in self.snapshot.timelines[incident_id]),
            {result for results in self._results_by_dag.values() for result in results},
        )

    def resolve_incident(self, incident_id, team):
        for alert in self.list_firing_alerts(incident_id, team):
            results = self._list_results(alert)
            self._manually_resolved.update(results[: results.index(self._find_failures(alert)[-1]) + 1])

    def step_clock_back(self, duration):
        self._waiting_since.clear()
        silences = self.config.silences
        for key, silence in list(silences.items()):
            silence.earliest_end -= duration
            if silence.latest_end <= self._now:
                del silences[key]
        for times in (self._raised_times, *(channel.sent_times for channel in self.config.channels.values())):
            times.update({key: time - duration for key, time in times.items()})

    def check_step(self, now, snapshot, messages, lagging_dag_ids):
        """`messages` are the new (channel name, webhook body) pairs. `lagging_dag_ids` have undelivered facts."""
        previous_snapshot, self.snapshot = self.snapshot, snapshot
        self._now, self._lagging_dag_ids = now, lagging_dag_ids
        self._open_alerts = {(item.dag_id, item.task_id): item for item in snapshot.alerts.values() if item.is_open}
        self._raised_times = dict.fromkeys(snapshot.alerts, now) | self._raised_times
        self._snoozed_ids = {*map(self._get_current_id, self._snoozed_ids), *(key for key, _ in snapshot.snoozes)}
        for channel in self.config.channels.values():
            times = sorted(channel.sent_times.items(), key=lambda pair: pair[1], reverse=True)
            channel.sent_times = {self._get_current_id(incident_id): time for incident_id, time in times}
        dag_ids = [dag_id for dag_id in self.config.tags_by_dag if dag_id not in lagging_dag_ids]
        failures = [failure for dag_id in dag_ids for failure in self._list_failures(dag_id)]
        self._check_open_alerts(failures)
        for name, message in messages:
            self._check_message(name, message)
        self._check_timelines(previous_snapshot, failures)
        self._check_acknowledgements(failures)
        self._check_timeouts(dict([*self._iter_missing_messages(failures), *self._iter_missing_resolutions()]))

    def _get_team(self, subject):
        return self.config.tags_by_dag[subject.dag_id]

    def _get_current_id(self, incident_id):
        incident = self.snapshot.incidents.get(incident_id)
        return self._get_current_id(incident.merged_into) if incident and incident.merged_into else incident_id

    def _list_results(self, subject):
        return [result for result in self._results_by_dag[subject.dag_id] if result.task_id == subject.task_id]

    def _find_failures(self, alert):
        """A run that was rerun can have failed several times."""
        key = alert.run_id, alert.try_number, True
        failures = [item for item in self._list_results(alert) if (item.run_id, item.try_number, item.is_failed) == key]
        assert failures, f"False alert: {alert} did not fail"
        return failures

    def _list_later_results(self, result):
        results = self._results_by_dag[result.dag_id]
        return results[results.index(result) + 1 :]

    def _is_cleared_by(self, failure, result):
        if result.is_failed or result.task_id not in (None, failure.task_id) or result.run_number < failure.run_number:
            return False
        # A successful run clears a task only if the task failed its own run.
        return result.task_id == failure.task_id or any(
            run.run_id == failure.run_id and failure.task_id in run.failed_task_ids
            for run in self._list_later_results(failure)
        )

    def _list_failures(self, dag_id):
        """Return the latest final failure of the DAG and of each task that no success has cleared."""
        failures = {failure.task_id: failure for failure in self._uncleared_by_dag[dag_id]}
        for task_id, failure in failures.items():
            # An alert that an earlier failure keeps open may still show the task's last one, which a run has cleared.
            last_result, alert = self._list_results(failure)[-1], self._open_alerts.get((dag_id, task_id))
            if task_id and alert and not last_result.will_retry and last_result in self._find_failures(alert):
                failures[task_id] = last_result
        return list(failures.values())

    def _is_silenced(self, failure, *, is_certain):
        silences = [
            silence
            for silence in self.config.silences.values()
            if self._now < (silence.earliest_end if is_certain else silence.latest_end)
            and silence.team in (None, self._get_team(failure))
        ]

        def is_covered(task_id):
            alert = self._open_alerts.get((failure.dag_id, task_id))
            return any(
                self.config.matches_alert(silence.match, failure.dag_id, task_id)
                if silence.match
                else alert and alert.id in silence.alert_ids
                for silence in silences
            )

        task_ids = set(failure.failed_task_ids)
        if not is_certain:
            # A task that a user has resolved is no reason to announce a run whose other tasks are silenced.
            resolved_ids = {item.task_id for item in self._manually_resolved if item.run_id == failure.run_id}
            task_ids = task_ids - resolved_ids or task_ids
        # Dagwatch cannot attribute a run's failure to tasks whose facts have not arrived.
        has_known_tasks = task_ids and failure.dag_id not in self._lagging_dag_ids
        return is_covered(failure.task_id) or bool(has_known_tasks and all(map(is_covered, task_ids)))

    def _list_unsilenced_alerts(self, incident_id):
        alerts = self.list_firing_alerts(incident_id)
        return [alert for alert in alerts if not self._is_silenced(self._find_failures(alert)[-1], is_certain=True)]

    def _has_response(self, alert):
        """Whether the alert's incident, or its team's part of it, is acknowledged or snoozed."""
        responses = self.snapshot.acknowledgements | self.snapshot.snoozes
        return any((alert.incident_id, team) in responses for team in (None, self._get_team(alert)))

    def _may_be_fallback(self, name, incident_id):
        alerts = [alert for alert in self.snapshot.alerts.values() if alert.incident_id == incident_id]
        return name in self.config.list_fallbacks() and not all(
            self.config.list_recipients(alert.dag_id, [alert.task_id]) for alert in alerts
        )

    def _check_message(self, name, message):
        title, event = message["title"], message["event"]
        assert message["id"] not in self._message_ids, f"Duplicate: {title} was delivered twice"
        self._message_ids.add(message["id"])
        if hidden_ids := [dag_id for dag_id in self.config.tags_by_dag if not self.config.can_see_dag(name, dag_id)]:
            body = json.dumps(message)
            assert not any(dag_id in body for dag_id in hidden_ids), f"Leak: {name} received {body}"
        for incident_id in message["summarized"] or [message["incident"]["id"]]:
            if event == "resolved":
                self._check_resolution(name, incident_id, message)
                continue
            if event == "reminder" or title.endswith("are still open"):
                self._check_reminder(name, incident_id)
            elif event == "summary":
                self._check_announcement(name, incident_id, self._list_unsilenced_alerts(incident_id), message)
            else:
                alerts = [self.snapshot.alerts[alert_id] for alert_id in message["announced"]]
                self._check_announcement(name, incident_id, alerts, message)
            self.config.channels[name].sent_times[incident_id] = self._now

    def _check_announcement(self, name, incident_id, alerts, message):
        """Properties 2 and 4: no alert is silenced, and at least one is new to the channel."""
        channel, announcements = self.config.channels[name], []
        assert alerts, f"Silenced: {message['title']} has no unsilenced alert of incident {incident_id}"
        for alert in alerts:
            failure = self._find_failures(alert)[-1]
            assert not self._is_silenced(failure, is_certain=True), f"Silenced: {message['title']} announces {failure}"
            cause = None if alert.dag_id in self._lagging_dag_ids else failure.cause
            announcements.append(Announcement(incident_id, alert.id, failure, cause))
        assert not all(self._is_repeat(channel, item, message) for item in announcements), (
            f"Duplicate: {message['title']} only repeats {announcements}"
        )
        if incident_id not in channel.sent_times and not self._may_be_fallback(name, incident_id):
            assert any(self._is_escalation_due(name, alert) for alert in alerts), f"Early: {name} was told {alerts}"
        channel.announcements += announcements

    def _is_escalation_due(self, name, alert):
        if not (delay := self.config.get_escalation_delay(name, alert.dag_id)):
            return True
        raised_at = min(
            self._raised_times[other.id]
            for other in self.snapshot.alerts.values()
            if other.incident_id == alert.incident_id and self._get_team(other) == self._get_team(alert)
        )
        return self._now >= raised_at + delay and not self._has_response(alert)

    def _is_repeat(self, channel, announcement, message):
        """The reasons to announce something again are a success, another cause, a resolution and a move."""
        failure = announcement.failure
        results = self._list_results(failure)
        previous = next((item for item in reversed(channel.announcements) if item.failure in results), None)
        if previous is None or previous.cause != failure.cause:
            return False
        has_moved = self._get_current_id(previous.incident_id) != announcement.incident_id
        if has_moved and (message["event"] == "summary" or "Moved from another incident" in message["text"]):
            return False
        if any(self._is_cleared_by(previous.failure, result) for result in self._list_later_results(previous.failure)):
            return previous.failure is failure and failure.task_id is not None
        first, last = sorted(map(results.index, (previous.failure, failure)))
        is_new_occurrence = previous.failure in self._manually_resolved and failure not in self._manually_resolved
        return not is_new_occurrence and all(result.cause == failure.cause for result in results[first : last + 1])

    def _check_reminder(self, name, incident_id):
        sent_at = self.config.channels[name].sent_times.get(incident_id)
        assert sent_at, f"Duplicate: {name} is reminded of incident {incident_id}, which is not open there"
        alerts = self._list_unsilenced_alerts(incident_id)
        assert alerts, f"Silenced: {name} is reminded of incident {incident_id}"
        # A snooze ends with a reminder.
        if incident_id not in self._snoozed_ids:
            assert self._now >= sent_at + min(self.config.list_reminder_intervals(name)), f"Early: reminder to {name}"
            assert (incident_id, None) not in self.snapshot.acknowledgements, f"Early: {name} has acknowledged"

    def _check_resolution(self, name, incident_id, message):
        """Property 3: "Recovered" follows a success of every task and DAG that the channel sees."""
        channel, stored_alerts = self.config.channels[name], self.snapshot.alerts
        assert channel.sent_times.pop(incident_id, None), f"Duplicate: {message['title']} resolves nothing"
        alerts = [alert for alert in stored_alerts.values() if alert.incident_id == incident_id]
        alert_ids = {alert.id for alert in alerts}
        channel.announcements = [item for item in channel.announcements if item.alert_id not in alert_ids]
        for alert in alerts:
            is_unrouted = alert.task_id and not self.config.list_recipients(alert.dag_id, [alert.task_id, None])
            if self.config.can_see_dag(name, alert.dag_id) or (is_unrouted and name in self.config.list_fallbacks()):
                assert not alert.is_firing, f"False recovery: {message['title']} was sent while {alert} is firing"
        if message["text"].startswith("Recovered."):
            for alert in (stored_alerts[item["id"]] for item in message["incident"]["alerts"]):
                later_results = self._list_later_results(self._find_failures(alert)[0])
                assert any(result.task_id == alert.task_id and not result.is_failed for result in later_results), (
                    f"False recovery: {alert} has not succeeded since"
                )

    def _iter_missing_messages(self, failures):
        """Property 1. Yield a description and the timeout of each message that a channel has yet to receive."""
        for failure in failures:
            if failure in self._manually_resolved or self._is_silenced(failure, is_certain=False):
                continue
            alert = self._open_alerts[failure.dag_id, failure.task_id]
            for name in self._list_recipients(failure, failures):
                channel, has_response = self.config.channels[name], self._has_response(alert)
                sent_at = channel.sent_times.get(alert.incident_id)
                delay = timedelta() if sent_at else self.config.get_escalation_delay(name, alert.dag_id)
                if self._is_announced(channel, failure):
                    if sent_at and not has_response:
                        yield f"{name} again of {alert} after {sent_at}", self._get_reminder_timeout(name, alert)
                elif not delay:
                    yield f"{name} of {failure}", UPDATE_TIMEOUT if channel.sent_times else FIRST_MESSAGE_TIMEOUT
                elif not has_response:
                    yield f"{name} of {failure} in {alert.incident_id} after {delay}", delay + FIRST_MESSAGE_TIMEOUT

    def _get_reminder_timeout(self, name, alert):
        team = self.config.teams.get(self._get_team(alert))
        is_own = team and name in team.delays
        return (team.reminder_interval if is_own else max(self.config.list_reminder_intervals(name))) + UPDATE_TIMEOUT

    def _list_recipients(self, failure, failures):
        # A route that matches a failed run also receives the tasks that failed it, unless its incident was resolved.
        alerts = self._open_alerts
        has_failed_run = any(
            run not in self._manually_resolved
            or alerts[run.dag_id, None].incident_id == alerts[run.dag_id, failure.task_id].incident_id
            for run in failures
            if run.run_id == failure.run_id and failure.task_id in run.failed_task_ids
        )
        names = self.config.list_recipients(failure.dag_id, [failure.task_id, *[None] * has_failed_run])
        return names if names or failure.failed_task_ids else self.config.list_fallbacks()

    def _is_announced(self, channel, failure):
        """A channel must have been told of the DAG, of the task, and of the cause in any task of the DAG."""
        announced = [item.failure for item in channel.announcements if item.failure.dag_id == failure.dag_id]
        if failure.task_id is None:
            return bool(announced)
        # A run can be announced before the facts of its tasks arrive, which then only add detail.
        run_ids = {item.run_id for item in announced if item.task_id is None}
        results = self._results_by_dag[failure.dag_id]
        announced += [item for item in results if item.run_id in run_ids and item.is_failed]
        causes = {None, *(item.cause for item in announced)}
        return failure.cause in causes and any(item.task_id == failure.task_id for item in announced)

    def _iter_missing_resolutions(self):
        for name, channel in self.config.channels.items():
            for incident_id in channel.sent_times:
                incident = self.snapshot.incidents[incident_id]
                if incident.status == "resolved":
                    timeout = FLAPPING_TIMEOUT if incident.is_flapping else FIRST_MESSAGE_TIMEOUT
                    yield f"{name} of the resolution of incident {incident_id}", timeout
                elif not self._may_be_fallback(name, incident_id) and not any(
                    self.config.can_see_dag(name, alert.dag_id) for alert in self.list_firing_alerts(incident_id)
                ):
                    yield f"{name} of the resolution of its part of incident {incident_id}", UPDATE_TIMEOUT

    def _check_timeouts(self, timeouts):
        self._waiting_since = {item: self._waiting_since.get(item, self._now) for item in timeouts.items()}
        for (description, timeout), since in self._waiting_since.items():
            assert self._now - since <= timeout, f"Missed: no message has told {description}"

    def _check_open_alerts(self, failures):
        alerts = [alert for alert in self._open_alerts.values() if alert.dag_id not in self._lagging_dag_ids]
        expected, actual = (
            {(item.dag_id, item.task_id, item.run_id, item.try_number) for item in items}
            for items in (failures, alerts)
        )
        assert not expected - actual, f"Missed: {expected - actual} has no open alert, unlike {actual}"
        assert not actual - expected, f"False alert: {actual - expected} is still open"
        for incident_id, incident in self.snapshot.incidents.items():
            is_open = incident.status == "open"
            assert is_open == bool(self.list_firing_alerts(incident_id)), f"False status: {incident_id} is {incident}"

    def _check_timelines(self, previous_snapshot, failures):
        timelines = self.snapshot.timelines
        for incident_id, entries in previous_snapshot.timelines.items():
            current_id = self._get_current_id(incident_id)
            if current_id not in self.snapshot.incidents:
                assert previous_snapshot.incidents[incident_id].status != "open", f"Timeline: {incident_id} was pruned"
            elif current_id == incident_id:
                assert timelines[incident_id][: len(entries)] == entries, f"Timeline: {incident_id} was rewritten"
            else:
                assert set(entries) <= set(timelines[current_id]), f"Timeline: {incident_id} lost entries in a merge"
        for incident_id, entries in timelines.items():
            for entry in entries[len(previous_snapshot.timelines.get(incident_id, ())) :]:
                if entry.kind == "alert":
                    alert = self.snapshot.alerts[entry.alert_id]
                    self._recorded_runs.add((alert.dag_id, alert.task_id, entry.run_id))
        for failure in failures:
            assert self._is_recorded(failure), f"Timeline: no entry has {failure}"

    def _is_recorded(self, failure):
        return (failure.dag_id, failure.task_id, failure.run_id) in self._recorded_runs

    def _check_acknowledgements(self, failures):
        # The acknowledgement of a merged incident carries over, together with the causes that it covered.
        for (incident_id, team), (_, merged_text, _) in list(self._acknowledgements.items()):
            key = self._get_current_id(incident_id), team
            if key[0] != incident_id and key in self._acknowledgements:
                dag_ids, timeline_text, known_results = self._acknowledgements[key]
                self._acknowledgements[key] = dag_ids, f"{timeline_text} {merged_text}", known_results
        for key, (dag_ids, timeline_text, known_results) in list(self._acknowledgements.items()):
            if key not in self.snapshot.acknowledgements or self.snapshot.incidents[key[0]].status != "open":
                del self._acknowledgements[key]
                continue
            for failure in failures:
                if failure.dag_id in dag_ids and failure.cause and failure not in known_results:
                    is_known = failure.cause in timeline_text or any(
                        result.cause == failure.cause and self._is_recorded(result) for result in known_results
                    )
                    alert = self._open_alerts[failure.dag_id, failure.task_id]
                    assert is_known or alert.incident_id != key[0], f"Acknowledged: {failure} did not clear {key}"
