"""A temporary PostgreSQL server on loopback, for the demo, the tests and the benchmarks."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self


class MissingDependencyError(Exception):
    """A required program is not installed. The message names what to install."""


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def find_binaries() -> Path | None:
    if initdb_path := shutil.which("initdb"):
        return Path(initdb_path).resolve().parent
    candidates = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(candidates, key=lambda path: float(path.parts[-3]), default=None)
    return newest.parent if newest else None


@dataclass(frozen=True)
class Postgres:
    """Use as `with Postgres.start() as server`. Its superuser is `postgres`."""

    directory: str
    port: int
    password: str

    @classmethod
    def start(cls, settings: Mapping[str, str] | None = None) -> Self:
        if not find_binaries():
            raise MissingDependencyError("PostgreSQL is not installed: no initdb on PATH or in /usr/lib/postgresql")
        server = cls(tempfile.mkdtemp(prefix="dagwatch-postgres-"), find_free_port(), os.urandom(12).hex())
        directory = Path(server.directory)
        (directory / "password").write_text(server.password)
        if os.geteuid() == 0:
            for path in (directory, directory / "password"):
                shutil.chown(path, "nobody")
        # Password, not SCRAM: Airflow connects often, and each SCRAM handshake costs CPU.
        server._run_as_owner(
            "initdb", "-D", "data", "-U", "postgres", "-A", "password", "--pwfile=password", "-E", "UTF8",
            "--no-locale", "--no-sync",
        )  # fmt: skip
        defaults = {
            "listen_addresses": "127.0.0.1",
            "port": str(server.port),
            "unix_socket_directories": "",
            "timezone": "UTC",
            "max_connections": "200",
            "fsync": "off",
            "jit": "off",
        }
        with (directory / "data/postgresql.conf").open("a") as conf:
            for name, value in (defaults | dict(settings or {})).items():
                quoted = value.replace("'", "''")
                conf.write(f"{name} = '{quoted}'\n")
        server.resume()
        return server

    def get_url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}"

    def create_database(self, name: str) -> str:
        self.run_program("createdb", f"--maintenance-db={self.get_url()}", name)
        return self.get_url(name)

    def run_program(self, program: str, *arguments: str, user: str | None = None) -> str:
        """Runs one of PostgreSQL's programs and returns its output."""
        result = subprocess.run(
            [f"{find_binaries()}/{program}", *arguments],
            cwd=self.directory,
            user=user,
            group=pwd.getpwnam(user).pw_gid if user else None,
            capture_output=True,
            text=True,
            start_new_session=True,
        )
        if result.returncode:
            raise RuntimeError(f"{program} failed: {result.stdout}{result.stderr}")
        return result.stdout

    def crash(self) -> None:
        self._run_as_owner("pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def resume(self) -> None:
        self._run_as_owner("pg_ctl", "-D", "data", "-l", "log", "-w", "-t", "180", "start")

    def stop(self) -> None:
        if Path(self.directory, "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _run_as_owner(self, program: str, *arguments: str) -> None:
        # PostgreSQL does not run as root.
        self.run_program(program, *arguments, user="nobody" if os.geteuid() == 0 else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
