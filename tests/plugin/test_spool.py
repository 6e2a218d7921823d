import json
import os
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from dagwatch_airflow import event_writer as event_writer_module
from dagwatch_airflow import spool as spool_module
from dagwatch_airflow.client import Client, ServerError
from dagwatch_airflow.event_writer import EventWriter
from dagwatch_airflow.settings import Options, Settings
from dagwatch_airflow.spool import Spool

from harness.airflow import wait_until

WRITER_SCRIPT = """
import os, sys
from pathlib import Path
from dagwatch_airflow.spool import Spool
os.fork()
for number in range(400):
    Spool(Path(sys.argv[1])).append_lines(f"{os.getpid()} {number}\\n".encode(), 0)
os._exit(0)
"""
KILLED_SENDER_SCRIPT = """
import os, signal, sys
from pathlib import Path
from dagwatch_airflow.spool import Spool
Spool(Path(sys.argv[1])).drain_lines(lambda lines: os.kill(os.getpid(), signal.SIGKILL))
"""


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path / "spool")
    spool.prepare_directory()
    return spool


def start_script(script, spool):
    env = {"PYTHONPATH": str(Path(spool_module.__file__).parents[1])}
    return subprocess.Popen([sys.executable, "-c", script, spool.directory], env=env, stdout=subprocess.PIPE)


def collect_lines(spool):
    lines = []
    spool.drain_lines(lambda batch: lines.extend(batch) or 0)
    return lines


def create_sender(receiver):
    return Client(Settings(receiver.url, "token")).send_lines


def test_forked_writers_and_two_senders_neither_lose_nor_duplicate_lines(spool):
    writers = [start_script(WRITER_SCRIPT, spool) for _ in range(3)]
    received, stop_event = [], threading.Event()

    def drain_until_stopped():
        while not stop_event.wait(0.001):
            received.extend(collect_lines(Spool(spool.directory)))

    senders = [threading.Thread(target=drain_until_stopped) for _ in range(2)]
    for sender in senders:
        sender.start()
    for writer in writers:
        writer.communicate()
    stop_event.set()
    for sender in senders:
        sender.join()
    received += collect_lines(spool)
    assert len(received) == len(set(received)) == 6 * 400


def test_no_lines_are_lost_if_the_sender_is_killed_before_the_response(spool):
    spool.append_lines(b"first\n", 0)
    sender = start_script(KILLED_SENDER_SCRIPT, spool)
    sender.communicate()
    spool.append_lines(b"second\n", 0)
    assert sender.returncode == -signal.SIGKILL
    assert collect_lines(spool) == [b"first", b"second"]


def test_partially_written_record_does_not_corrupt_the_next(spool):
    spool.append_lines(b'{"type": "tr', 0)
    spool.append_lines(b"whole\n", 0)
    assert collect_lines(spool) == [b'{"type": "tr', b"whole"]


def test_only_acknowledged_batches_are_deleted(spool, monkeypatch):
    monkeypatch.setattr(spool_module, "MAX_BATCH_BYTES", 50)
    lines = [b"x" * length for length in range(1, 130)]
    spool.append_lines(b"".join(line + b"\n" for line in lines), 0)
    received = []

    def send_once(batch):
        if received:
            raise ConnectionError
        received.extend(batch)
        return 0

    with pytest.raises(ConnectionError):
        spool.drain_lines(send_once)
    assert 0 < spool.get_pending_count() == len(lines) - len(received)
    assert sorted(received + collect_lines(spool)) == lines
    assert spool.is_empty()


def test_lines_over_the_size_limit_are_counted_as_dropped(spool):
    for _ in range(10):
        spool.append_lines(b"123456789\n123456789\n", 100)
    assert (spool.get_pending_count(), spool.get_dropped_count()) == (8, 12)


def test_only_the_owner_can_read_the_spool(spool):
    spool.append_lines(b"line\n", 0)
    spool.write_state_file("agent", {})
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (spool.directory, *spool.directory.iterdir())} == {0}


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        ((401, {}, {}), "unknown or revoked"),
        ((500, {}, b"oops"), "returned HTTP 500"),
        ((400, {}, {"detail": "Upgrade the plugin."}), "Upgrade the plugin."),
        ((200, {}, b"<html>Sign in</html>"), "sign-in page"),
        ((200, {}, {"status": "ok"}), "did not return a Dagwatch response"),
        ((302, {"Location": "/elsewhere"}, b""), "redirects to /elsewhere"),
    ],
)
def test_events_stay_in_the_spool_unless_acknowledged(spool, receiver, response, expected_message):
    receiver.respond = lambda lines: response
    spool.append_lines(b"line\n", 0)
    with pytest.raises(ServerError, match=expected_message):
        spool.drain_lines(create_sender(receiver))
    assert (spool.get_pending_count(), spool.get_dropped_count(), len(receiver.requests)) == (1, 0, 1)


def test_an_event_too_large_for_a_proxy_does_not_block_the_others(spool, receiver):
    receiver.respond = lambda lines: (413, {}, b"") if b"huge" in lines else (200, {}, {"accepted": len(lines)})
    spool.append_lines(b"a\nb\nhuge\nc\nd\n", 0)
    spool.drain_lines(create_sender(receiver))
    assert [line for _, lines in receiver.requests if b"huge" not in lines for line in lines] == b"a b c d".split()
    assert (spool.get_pending_count(), spool.get_dropped_count()) == (0, 1)


def create_worker_writer(spool, receiver):
    return EventWriter(spool, Options(), None, Settings(receiver.url, "token"))


@pytest.mark.parametrize("disk_state", ["full", "unwritable"])
def test_task_flushes_at_exit_the_events_that_could_not_be_written_to_disk(spool, receiver, disk_state):
    if disk_state == "unwritable":
        spool = Spool(spool.directory / "dropped" / "below a file")
    elif os.path.exists("/dev/full"):  # noqa: PTH110
        (spool.directory / "incoming.v1.jsonl").symlink_to("/dev/full")
    else:
        pytest.skip("This system has no /dev/full")
    event_writer = create_worker_writer(spool, receiver)
    event_writer.write_facts({"n": 1}, {"n": 2})
    event_writer.flush_at_exit()
    assert [json.loads(line) for _, lines in receiver.requests for line in lines] == [{"n": 1}, {"n": 2}]


def test_spool_drained_by_another_task_is_not_recorded_as_an_outage(spool, receiver, monkeypatch):
    event_writer, original_drain = create_worker_writer(spool, receiver), spool.drain_lines
    event_writer.write_facts({"n": 1})

    def drain_after_other_task(send):
        original_drain(lambda lines: 0)
        original_drain(send)

    monkeypatch.setattr(spool, "drain_lines", drain_after_other_task)
    event_writer.flush_at_exit()
    monkeypatch.undo()
    event_writer.write_facts({"n": 2})
    event_writer.flush_at_exit()
    assert [json.loads(line) for _, lines in receiver.requests for line in lines] == [{"n": 2}]


def test_flush_to_a_hanging_server_times_out_and_the_next_flush_is_skipped(spool, receiver, monkeypatch):
    monkeypatch.setattr(event_writer_module, "FLUSH_TIMEOUT_S", 0.1)
    released = threading.Event()
    receiver.respond = lambda lines: released.wait() and (500, {}, b"")
    for number in range(2):
        event_writer = create_worker_writer(spool, receiver)
        event_writer.write_facts({"n": number})
        event_writer.flush_at_exit()
        wait_until(lambda: receiver.requests, "the first request")
    assert (len(receiver.requests), spool.get_pending_count()) == (1, 2)
    released.set()
