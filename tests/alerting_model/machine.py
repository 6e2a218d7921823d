"""A state machine that drives Dagwatch's write path, jobs and services on a passed-in clock.

Each rule takes plain values, so the steps that Hypothesis prints can be pasted into a regression test.
"""

import random
import sys
from collections import defaultdict
from datetime import timedelta
from itertools import chain, islice

from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from dagwatch import worker
from dagwatch.alerts.silences import SilenceConfig, SilenceOptions
from dagwatch.auth.principals import Principal
from dagwatch.catalog.teams import get_team_id
from dagwatch.db import job_queue
from dagwatch.db.job_kinds import JobKind
from dagwatch.domain import facts as f
from dagwatch.domain.clock_skew import Receipt
from dagwatch.domain.permissions import get_implied_permissions
from dagwatch.ingestion.prepared_facts import PreparedFacts
from dagwatch.ingestion.writer import ingest_facts
from dagwatch.services import incidents, notifications, silences, teams
from dagwatch.services.access import Context
from tests.alerting_model import oracle_records as records
from tests.alerting_model.airflow import OUTCOMES, TAGS_BY_DAG, SimulatedAirflow
from tests.alerting_model.installation import START_TIME
from tests.alerting_model.oracle import Oracle

ADMIN = Principal("admin", get_implied_permissions(["can_admin"]))
# Only the failure rules are enabled, so the evaluation of the source would change nothing.
JOB_KINDS = (
    *(kind for kind in worker.get_ingestion_job_kinds() if kind != JobKind.EVALUATE_SOURCE),
    JobKind.DISPATCH_NOTIFICATIONS,
    JobKind.DELIVER_MESSAGES,
)
# A failure that arrives more than a day late counts as history, which does not alert.
MAX_FACT_DELAY_S = 3600

DAG_IDS = st.sampled_from(list(TAGS_BY_DAG))
FAILED_OUTCOMES = st.sampled_from(OUTCOMES[1:-1])
ANY_OUTCOMES = st.sampled_from(("success",) * 4 + OUTCOMES)
# "delayed" holds back a part of the facts until `deliver_facts`, and "paused" leaves the run in progress.
DELIVERIES = st.sampled_from(("batch",) * 6 + ("shuffled", "delayed", "delayed", "paused"))
SEEDS = st.integers(0, 63)
INDEXES = st.integers(0, 2)
# The time that passes after a step. The longer ones exceed each timeout of the oracle.
SHORT_WAITS = st.sampled_from((0, 45, 0, 12, 1000))
CHANNEL_NAMES = st.sampled_from(("pager", "chat", "email"))
TEAM_NAMES = st.sampled_from(("finance", "web"))
# None stands for an administrator.
ACTING_TEAMS = st.none() | TEAM_NAMES
DURATIONS = st.sampled_from((3600, 60, 86_400))
MATCHES = st.sampled_from(
    [
        {"dags": ["orders"]},
        {"dags": ["search"]},
        {"tags": ["finance"]},
        {"tasks": ["load"]},
        {"kinds": ["task_failed"]},
        {"kinds": ["dag_failed"]},
        {"dags": ["billing"], "tasks": ["extract"]},
    ]
)


def _select_item(items, index):
    return list(items)[index % len(items)]


class AlertingMachine(RuleBasedStateMachine):
    def __init__(self, installation):
        super().__init__()
        installation.reset_database()
        self.installation, self.db = installation, installation.db
        self.oracle = Oracle(TAGS_BY_DAG)
        self.config, self.team_ids = self.oracle.config, {}
        self.airflow = SimulatedAirflow(START_TIME, self.oracle.add_result)
        # How far Airflow's clock is ahead of the server's.
        self.clock_offset = timedelta()
        self.pruned_at, self.clock_step_count = START_TIME, 0
        self.messages, self.executions_by_dag = installation.messages, {}
        self._checked_message_count = 0
        # Both have (method, fact) pairs.
        self.undelivered_facts, self.delivered_facts = [], []

    @property
    def now(self):
        return self.airflow.now - self.clock_offset

    @property
    def context(self):
        return Context(self.db, ADMIN, self.now)

    def list_open_incident_ids(self):
        return [key for key, incident in self.oracle.snapshot.incidents.items() if incident.status == "open"]

    def _ingest_facts(self, pairs):
        facts_by_method = defaultdict(list)
        for method, fact in pairs:
            facts_by_method[method].append(fact)
        receipt = Receipt(self.now, self.clock_offset.total_seconds())
        batches = [
            PreparedFacts(self.installation.source, method, facts, receipt) for method, facts in facts_by_method.items()
        ]
        with self.db.write() as conn:
            ingest_facts(conn, batches, self.now)
        self.delivered_facts += pairs

    def _run_jobs(self, kinds=JOB_KINDS):
        worker.drain_jobs(self.db, self.now, kinds)
        messages, self._checked_message_count = self.messages[self._checked_message_count :], len(self.messages)
        lagging_dag_ids = {fact.dag_id for _, fact in self.undelivered_facts}
        self.oracle.check_step(self.now, self.installation.load_snapshot(self.now), messages, lagging_dag_ids)

    def _finish_step(self, name, wait_s=0):
        self.installation.step_counts[name] += 1
        self._run_jobs()
        self._wait(wait_s)

    def _wait(self, seconds):
        # An escalation starts when the first message is due, so the clock must not skip that time.
        first_s = min(seconds, 35) if any(any(team.delays.values()) for team in self.config.teams.values()) else 0
        for duration_s in filter(None, (first_s, seconds - first_s)):
            self.airflow.now += timedelta(seconds=duration_s)
            self._run_jobs()

    def _flush_facts(self):
        if pairs := self.undelivered_facts:
            self.undelivered_facts = []
            self._ingest_facts(pairs)
            self._run_jobs()

    def _send_facts(self, facts, delivery="batch", seed=0):
        pairs = [(self.airflow.method, fact) for fact in facts]
        if delivery in ("shuffled", "delayed"):
            generator = random.Random(seed)
            generator.shuffle(pairs)
            split_index = generator.randrange(len(pairs))
            self.undelivered_facts += pairs[:split_index]
            pairs = pairs[split_index:]
        self._ingest_facts(pairs)
        if delivery == "shuffled":
            self._run_jobs()
            self._flush_facts()

    def _execute_run(self, dag_id, execution, delivery="batch", seed=0):
        changes = list(islice(execution, 2 + seed % 2 if delivery == "paused" else None))
        if not (isinstance(changes[-1][0], f.Run) and changes[-1][0].ended_at):
            self.executions_by_dag[dag_id] = execution
        self._send_facts([fact for facts in changes for fact in facts], delivery, seed)

    def _finish_runs(self, *dag_ids):
        for dag_id in dag_ids:
            if execution := self.executions_by_dag.pop(dag_id, None):
                self._execute_run(dag_id, execution)
                self._run_jobs()

    @initialize(seed=SEEDS, dag_id=DAG_IDS, load=FAILED_OUTCOMES)
    def set_up(self, seed, dag_id, load):
        # Hypothesis starts each run with an example of minimal values, which repeats one rule.
        assume(seed)
        if seed % 4:
            self.save_channel("pager")
        if seed % 4 == 1:
            self.save_channel("chat")
            self.save_team("finance", (15, 0))
        self.fail_dag(dag_id, load)

    def check_timeouts(self):
        """Deliver all facts, and wait for longer than any message can be delayed."""
        self.deliver_facts(wait_s=45)
        self.advance_clock(1000)
        self.advance_clock(13 * 3600)

    def teardown(self):
        if sys.exception() is None:
            self.check_timeouts()

    @rule(
        dag_id=DAG_IDS,
        extract=ANY_OUTCOMES,
        load=ANY_OUTCOMES,
        ending=st.sampled_from(("tasks", "tasks", "tasks", "success", "failed")),
        retried=st.none() | FAILED_OUTCOMES,
        delivery=DELIVERIES,
        seed=SEEDS,
        wait_s=SHORT_WAITS,
    )
    def run_dag(
        self,
        dag_id,
        extract="success",
        load="success",
        ending="tasks",
        retried=None,
        delivery="batch",
        seed=0,
        wait_s=0,
    ):
        """`retried` is the outcome of a first try of `load`, if `load` then succeeds."""
        self._finish_runs(dag_id)
        self._execute_run(dag_id, self.airflow.start_run(dag_id, (extract, load), ending, retried), delivery, seed)
        self._finish_step("run_dag", wait_s)

    @rule(dag_id=DAG_IDS, load=FAILED_OUTCOMES, wait_s=SHORT_WAITS)
    def fail_dag(self, dag_id, load, wait_s=0):
        self.run_dag(dag_id, load=load, wait_s=wait_s)

    @precondition(list_open_incident_ids)
    @rule(index=INDEXES, load=st.sampled_from(("success", "success", "skipped")), wait_s=SHORT_WAITS)
    def recover_dag(self, index, load="success", wait_s=0):
        alerts = self.oracle.list_firing_alerts(_select_item(self.list_open_incident_ids(), index))
        self.run_dag(alerts[0].dag_id, load=load, wait_s=wait_s)

    @rule(
        index=INDEXES,
        run_index=st.sampled_from((0, 0, 1)),
        outcome=st.just("success") | FAILED_OUTCOMES,
        is_timeout_fixed=st.booleans(),
        delivery=DELIVERIES,
        seed=SEEDS,
        wait_s=SHORT_WAITS,
    )
    def rerun_dag(
        self, index, run_index=0, outcome="success", is_timeout_fixed=False, delivery="batch", seed=0, wait_s=0
    ):
        dag_ids = [dag_id for dag_id, runs in self.airflow.runs_by_dag.items() if runs]
        dag_id = dag_ids[index % len(dag_ids)] if dag_ids else "orders"
        self._finish_runs(dag_id)
        if runs := self.airflow.list_failed_runs(dag_id):
            execution = self.airflow.start_rerun(runs[run_index % len(runs)], outcome, is_timeout_fixed)
            self._execute_run(dag_id, execution, delivery, seed)
        self._finish_step("rerun_dag", wait_s)

    @precondition(lambda self: self.undelivered_facts or self.executions_by_dag)
    @rule(wait_s=SHORT_WAITS)
    def deliver_facts(self, wait_s=0):
        self._finish_runs(*self.executions_by_dag)
        self._flush_facts()
        self._finish_step("deliver_facts", wait_s)

    @precondition(lambda self: self.airflow.unsent_logs)
    @rule(wait_s=SHORT_WAITS)
    def deliver_logs(self, wait_s=0):
        self._send_facts(self.airflow.read_logs())
        self._finish_step("deliver_logs", wait_s)

    @precondition(lambda self: self.delivered_facts)
    @rule(seed=SEEDS)
    def duplicate_facts(self, seed):
        self._ingest_facts(random.Random(seed).choices(self.delivered_facts, k=4))
        self._finish_step("duplicate_facts")

    @rule(method=st.sampled_from(("pull", "openlineage", "plugin")))
    def switch_method(self, method):
        self._finish_runs(*self.executions_by_dag)
        self.airflow.method = method
        if method != "openlineage":
            self._send_facts([f.Heartbeat(observed_at=self.airflow.now, interval_s=30)])
            self.delivered_facts.pop()
        self._finish_step("switch_method")

    @precondition(lambda self: self.airflow.method != "openlineage")
    @rule(dag_id=DAG_IDS, kept_count=st.sampled_from((0, 1, 100)))
    def clean_airflow(self, dag_id, kept_count):
        """Delete all but `kept_count` runs in Airflow, and then read the DAG again."""
        self._finish_runs(dag_id)
        self.airflow.now += timedelta(seconds=1)
        self.airflow.clean_database(dag_id, kept_count)
        self._send_facts(self.airflow.read_database(dag_id))
        self._finish_step("clean_airflow")

    @precondition(lambda self: self.now - self.pruned_at > timedelta(days=1))
    @rule()
    def prune_history(self):
        self.pruned_at = self.now
        for run in chain(*self.airflow.runs_by_dag.values()):
            run.is_reread = False
        with self.db.write() as conn:
            job_queue.schedule_jobs(conn, JobKind.PRUNE_RECORDS, [""], self.now)
        worker.drain_jobs(self.db, self.now, (JobKind.PRUNE_RECORDS, JobKind.PRUNE_DAG))
        self._finish_step("prune_history")

    @rule(seconds=st.sampled_from((1000, 12, 45, 3600, 3 * 3600, 13 * 3600, 3 * 86_400)))
    def advance_clock(self, seconds):
        if seconds > MAX_FACT_DELAY_S:
            self._flush_facts()
        self._wait(seconds)
        self.installation.step_counts["advance_clock"] += 1

    def _prepare_clock_change(self):
        """A fact is corrected by the offset at its delivery, so none is sent across a change of that offset."""
        self._finish_runs(*self.executions_by_dag)
        self._flush_facts()
        self.delivered_facts.clear()
        # A scheduler creates no run for an earlier time than that of its last one.
        self.airflow.run_type = "manual"

    @rule(offset_s=st.sampled_from((0, 8 * 3600, -8 * 3600, 300, -300, 70 * 365 * 86_400)))
    def skew_sender_clock(self, offset_s):
        self._prepare_clock_change()
        now, self.clock_offset = self.now, timedelta(seconds=offset_s)
        self.airflow.now = now + self.clock_offset
        self._finish_step("skew_sender_clock")

    # The recovery reads every table, which takes longer than any other step.
    @precondition(lambda self: self.clock_step_count < 2)
    @rule(seconds=st.sampled_from((-3600, -120, 3600)))
    def step_server_clock(self, seconds):
        self.clock_step_count += 1
        self._prepare_clock_change()
        if seconds > 0:
            self._wait(35)
        with self.db.write() as conn:
            job_queue.schedule_jobs(conn, JobKind.RECORD_HEARTBEAT, [""], self.now)
        worker.drain_jobs(self.db, self.now, (JobKind.RECORD_HEARTBEAT,))
        self.clock_offset -= timedelta(seconds=seconds)
        if seconds < 0:
            self.oracle.step_clock_back(timedelta(seconds=-seconds))
        self._finish_step("step_server_clock")

    @rule()
    def restart_server(self):
        """Crash after committing the undelivered facts and leasing the due jobs. Restart when the leases expire."""
        self._ingest_facts(self.undelivered_facts)
        self.undelivered_facts = []
        self.airflow.now += timedelta(seconds=10)
        with self.db.write() as conn:
            for kind in job_queue.list_due_kinds(conn, JOB_KINDS, self.now):
                job_queue.lease_jobs(conn, kind, self.now, 100)
        self.db.close()
        self.airflow.now += job_queue.LEASE_DURATION
        with self.db.write() as conn:
            for kind in JOB_KINDS:
                if worker.get_job_registry()[kind].runs_at_start:
                    job_queue.schedule_jobs(conn, kind, [""], self.now)
        self._finish_step("restart_server")

    def _save_channel(self, name, is_fallback):
        request = notifications.SaveChannelRequest(
            name=name, type="webhook", url=f"http://127.0.0.1:1/{name}", secret="s", fallback=is_fallback
        )
        notifications.save_channel(self.context, request)
        self.config.channels.setdefault(name, records.Channel(is_fallback)).is_fallback = is_fallback

    @rule(name=CHANNEL_NAMES, is_fallback=st.booleans(), wait_s=SHORT_WAITS)
    def save_channel(self, name, is_fallback=False, wait_s=0):
        self._save_channel(name, is_fallback)
        self._finish_step("save_channel", wait_s)

    def list_teamless_channels(self):
        return [name for name in self.config.channels if not self.config.list_teams(name)]

    @precondition(lambda self: len(self.config.channels) > 1 and self.list_teamless_channels())
    @rule(index=INDEXES)
    def remove_channel(self, index):
        name = _select_item(self.list_teamless_channels(), index)
        for route_name, (_, channel_name) in list(self.config.routes.items()):
            if channel_name == name:
                notifications.remove_route(self.context, route_name)
                del self.config.routes[route_name]
        notifications.remove_channel(self.context, name)
        del self.config.channels[name]
        self._finish_step("remove_channel")

    @precondition(lambda self: self.config.channels)
    @rule(name=st.sampled_from(("first", "second")), match=MATCHES, index=INDEXES, wait_s=SHORT_WAITS)
    def save_route(self, name, match, index=0, wait_s=0):
        channel_name = _select_item(self.config.channels, index)
        request = notifications.SaveRouteRequest(name=name, match=match, channels=[channel_name])
        notifications.save_route(self.context, request)
        self.config.routes[name] = match, channel_name
        self._finish_step("save_route", wait_s)

    @precondition(lambda self: self.config.routes)
    @rule(index=INDEXES)
    def remove_route(self, index):
        name = _select_item(self.config.routes, index)
        notifications.remove_route(self.context, name)
        del self.config.routes[name]
        self._finish_step("remove_route")

    @precondition(lambda self: self.config.channels)
    @rule(
        name=TEAM_NAMES,
        delays_minutes=st.sampled_from(((0,), (0, 15), (15, 0), (None, 0), (15,), (0, 15, 60))),
        repeat_minutes=st.sampled_from((None, 60)),
        wait_s=SHORT_WAITS,
    )
    def save_team(self, name, delays_minutes, repeat_minutes=None, wait_s=0):
        """`delays_minutes` has the escalation step of each channel, or None for one that is not the team's."""
        pairs = [pair for pair in zip(self.config.channels, delays_minutes, strict=False) if pair[1] is not None]
        steps = [{"channels": channel_name, "after_minutes": minutes} for channel_name, minutes in pairs]
        escalation = {"steps": steps, "repeat_minutes": repeat_minutes}
        request = teams.SaveTeamRequest(name=name, match={"tags": name}, channels=[], escalation=escalation)
        teams.save_team(self.context, request)
        with self.db.read() as conn:
            self.team_ids[name] = get_team_id(conn, name)
        interval = timedelta(minutes=repeat_minutes) if repeat_minutes else records.DEFAULT_REMINDER_INTERVAL
        self.config.teams[name] = records.Team({key: timedelta(minutes=minutes) for key, minutes in pairs}, interval)
        self._finish_step("save_team", wait_s)

    @precondition(lambda self: self.config.teams)
    @rule(index=INDEXES)
    def remove_team(self, index):
        name = _select_item(self.config.teams, index)
        teams.remove_team(self.context, name, "keep")
        del self.config.teams[name]
        self.config.silences = {key: silence for key, silence in self.config.silences.items() if silence.team != name}
        self._finish_step("remove_team")

    def _get_team_context(self, team):
        if team is None:
            return self.context
        permissions = {self.team_ids[team]: get_implied_permissions(["can_run_pipelines"])}
        return Context(self.db, Principal(team, team_permissions=permissions), self.now)

    def _select_part(self, index, team):
        """Return an open incident's id, and `team` if that owns any of its firing alerts."""
        incident_id = _select_item(self.list_open_incident_ids(), index)
        is_owner = team in self.config.teams and self.oracle.list_firing_alerts(incident_id, team)
        return incident_id, team if is_owner else None

    @rule(match=MATCHES, seconds=DURATIONS, team=ACTING_TEAMS)
    def add_silence(self, match, seconds, team=None):
        team, ends_at = team if team in self.config.teams else None, self.now + timedelta(seconds=seconds)
        silence = silences.add_silence(self._get_team_context(team), SilenceConfig(match=match, ends_at=ends_at))
        self.config.silences[silence.id] = records.Silence(match, set(), team, ends_at, ends_at)
        self._finish_step("add_silence")

    @precondition(list_open_incident_ids)
    @rule(index=INDEXES, seconds=DURATIONS, team=ACTING_TEAMS)
    def silence_incident(self, index, seconds, team=None):
        (incident_id, team), ends_at = self._select_part(index, team), self.now + timedelta(seconds=seconds)
        incidents.silence_incident(self._get_team_context(team), incident_id, SilenceOptions(ends_at=ends_at))
        silence_id = max(silence.id for silence in silences.list_silences(self.context).items)
        alert_ids = {alert.id for alert in self.oracle.list_firing_alerts(incident_id, team)}
        self.config.silences[silence_id] = records.Silence(None, alert_ids, team, ends_at, ends_at)
        self._finish_step("silence_incident")

    def list_active_silence_ids(self):
        return [key for key, silence in self.config.silences.items() if silence.earliest_end > self.now]

    @precondition(list_active_silence_ids)
    @rule(index=INDEXES)
    def end_silence(self, index):
        silence_id = _select_item(self.list_active_silence_ids(), index)
        silences.end_silence(self.context, silence_id)
        del self.config.silences[silence_id]
        self._finish_step("end_silence")

    @precondition(list_open_incident_ids)
    @rule(index=INDEXES, team=ACTING_TEAMS, next_outcome=st.none() | FAILED_OUTCOMES)
    def acknowledge_incident(self, index, team=None, next_outcome=None):
        incident_id, team = self._select_part(index, team)
        assert incidents.acknowledge_incident(self._get_team_context(team), incident_id).acknowledged_by
        self.oracle.acknowledge_incident(incident_id, team)
        if next_outcome:
            self.fail_dag(self.oracle.list_firing_alerts(incident_id, team)[0].dag_id, next_outcome)
        else:
            self._finish_step("acknowledge_incident")

    @precondition(list_open_incident_ids)
    @rule(index=INDEXES, seconds=DURATIONS, team=ACTING_TEAMS)
    def snooze_incident(self, index, seconds, team=None):
        incident_id, team = self._select_part(index, team)
        request = incidents.SnoozeRequest(until=self.now + timedelta(seconds=seconds))
        incidents.snooze_incident(self._get_team_context(team), incident_id, request)
        self._finish_step("snooze_incident")

    @precondition(list_open_incident_ids)
    @rule(index=INDEXES, team=ACTING_TEAMS)
    def resolve_incident(self, index, team=None):
        incident_id, team = self._select_part(index, team)
        incidents.resolve_incident(self._get_team_context(team), incident_id)
        self.oracle.resolve_incident(incident_id, team)
        self._finish_step("resolve_incident")
