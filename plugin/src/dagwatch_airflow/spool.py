"""An on-disk queue of facts, shared by all Airflow processes on one host.

Writers append to one file. The sender renames it, then repeatedly sends and truncates its tail until it is empty, so
the file's length is the only progress state. Locks use flock, which the kernel releases however a process exits.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

MAX_BATCH_BYTES = 2**20


class Spool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # The v1 in the file names is the push format version.
        self._incoming_path = directory / "incoming.v1.jsonl"
        self._outgoing_path = directory / "outgoing.v1.jsonl"
        self._sender_lock_path = directory / "sender.lock"
        # The file's length is the number of dropped facts, so incrementing it needs no free disk space.
        self._dropped_counter_path = directory / "dropped"

    def prepare_directory(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Created in advance, because creating them would fail once the disk is full.
        self._dropped_counter_path.touch(mode=0o600)
        self._sender_lock_path.touch(mode=0o600)

    def append_lines(self, lines: bytes, limit: int) -> None:
        """Counts `lines` as dropped if the spool would exceed `limit` bytes. Raises OSError if the write fails."""
        # The leading newline terminates a partially written previous record.
        record = b"\n" + lines
        for _ in range(100):
            with _open_descriptor(self._incoming_path, os.O_WRONLY | os.O_APPEND) as fd:
                if not _try_lock(fd, fcntl.LOCK_SH) or not _is_same_file(self._incoming_path, fd):
                    # The sender renamed the file after it was opened here.
                    continue
                if limit and os.fstat(fd).st_size + _get_file_size(self._outgoing_path) + len(record) > limit:
                    self.increment_dropped_count(lines.count(b"\n"))
                elif os.write(fd, record) < len(record):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return
        raise BlockingIOError(errno.EAGAIN, "The spool file is still locked after 100 attempts")

    def drain_lines(self, send: Callable[[list[bytes]], int]) -> None:
        """Calls `send` with batches of lines until the spool is empty. `send` returns the rejected count, or raises."""
        if self.is_empty():
            return
        with _open_descriptor(self._sender_lock_path, os.O_RDWR) as lock_fd:
            fcntl.flock(lock_fd, fcntl.LOCK_EX)
            while not self.is_empty():
                if not self._outgoing_path.exists():
                    self._incoming_path.rename(self._outgoing_path)
                with _open_descriptor(self._outgoing_path, os.O_RDWR) as fd:
                    # Waits for writers that acquired their shared lock before the rename.
                    fcntl.flock(fd, fcntl.LOCK_EX)
                    while length := os.fstat(fd).st_size:
                        offset, lines = _read_last_lines(fd, length)
                        rejected_count = send(lines) if lines else 0
                        os.ftruncate(fd, offset)
                        self.increment_dropped_count(rejected_count)
                    self._outgoing_path.unlink()

    def is_empty(self) -> bool:
        return not _get_file_size(self._incoming_path) and not _get_file_size(self._outgoing_path)

    def get_pending_count(self) -> int:
        count = 0
        for path in (self._outgoing_path, self._incoming_path):
            with suppress(OSError), path.open("rb") as file:
                count += sum(line != b"\n" for line in file)
        return count

    def get_dropped_count(self) -> int:
        return _get_file_size(self._dropped_counter_path)

    def increment_dropped_count(self, count: int) -> None:
        if count:
            with suppress(OSError), _open_descriptor(self._dropped_counter_path, os.O_WRONLY) as fd:
                # A hook must not block on a suspended process, so after 20 attempts it proceeds without the lock.
                for _ in range(20):
                    if _try_lock(fd, fcntl.LOCK_EX):
                        break
                    time.sleep(0.0005)
                os.ftruncate(fd, os.fstat(fd).st_size + count)

    def write_state_file(self, name: str, state: object) -> None:
        """Atomically writes `state` as JSON for other processes to read. Ignores I/O errors."""
        temporary_file = self.directory / f"{name}.{os.urandom(4).hex()}"
        with suppress(OSError):
            try:
                with _open_descriptor(temporary_file, os.O_WRONLY | os.O_TRUNC) as fd:
                    os.write(fd, json.dumps(state).encode())
                temporary_file.replace(self.directory / f"{name}.v1.json")
            finally:
                temporary_file.unlink(missing_ok=True)

    def remove_state_file(self, name: str) -> None:
        with suppress(OSError):
            (self.directory / f"{name}.v1.json").unlink()

    def read_state_file(self, name: str, max_age_s: float) -> Any:
        path = self.directory / f"{name}.v1.json"
        with suppress(OSError, ValueError, RecursionError), path.open("rb", buffering=0) as file:
            if abs(time.time() - os.fstat(file.fileno()).st_mtime) <= max_age_s:
                return json.loads(file.read())
        return None


@contextmanager
def _open_descriptor(path: Path, flags: int) -> Iterator[int]:
    fd = os.open(path, flags | os.O_CREAT, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)


def _try_lock(fd: int, lock_type: int) -> bool:
    try:
        fcntl.flock(fd, lock_type | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_same_file(path: Path, fd: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(fd))
    except FileNotFoundError:
        return False


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _read_last_lines(fd: int, length: int) -> tuple[int, list[bytes]]:
    """Returns the start offset and the complete lines of approximately the last MAX_BATCH_BYTES of the file."""
    read_size = MAX_BATCH_BYTES
    while True:
        offset = max(0, length - read_size)
        data = os.pread(fd, length - offset, offset)
        newline_index = data.find(b"\n", 0, len(data) - 1) if offset else 0
        if newline_index >= 0:
            return offset + newline_index, [line for line in data[newline_index:].split(b"\n") if line]
        read_size *= 2
