"""Airflow connection and filter options, shared by `source`, `check` and `extract`."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from dagwatch.cli.options import Flag, validate_options
from dagwatch.cli.secret_input import read_secret
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.text_decoding import decode_text
lazy from dagwatch.domain.sources import Credentials, SourceOptions


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class AirflowOptions:
    url: str | None = None
    """Airflow's URL, including any path prefix."""
    username: str | None = None
    """An Airflow user with permission to read DAGs, runs, logs and code."""
    password_stdin: Flag = False
    """Read the password of --username from standard input."""
    token_stdin: Flag = False
    """Read a bearer token for Airflow from standard input, instead of a password."""
    ca_file: Path | None = None
    """A PEM file with the certificate of the private CA that signed Airflow's certificate."""
    include: list[str] | None = None
    """Include only DAG ids that match this glob. Repeat the option, or separate globs with commas."""
    exclude: list[str] | None = None
    """Exclude DAG ids that match this glob."""
    runs: int | None = None
    """The number of recent runs to import per DAG (default: 100; for check, 30)."""

    def read_credentials(self) -> Credentials | None:
        if self.token_stdin and (self.username or self.password_stdin):
            raise DagwatchError("Specify either --username and --password-stdin, or --token-stdin.")
        if self.token_stdin:
            return Credentials(token=read_secret("token").strip())
        if self.password_stdin and not self.username:
            raise DagwatchError("--password-stdin needs --username.")
        if self.username and not (self.password_stdin or sys.stdin.isatty()):
            raise DagwatchError("--username needs --password-stdin, with the password on standard input.")
        return Credentials(username=self.username, password=read_secret("password")) if self.username else None

    def require_url(self) -> str:
        if not self.url:
            raise DagwatchError("Specify Airflow's URL with --url.")
        return self.url

    def build_source_options(self, **extra_fields: Any) -> SourceOptions:
        """Only the options that were specified are in the result's model_fields_set."""
        fields = extra_fields | {"include": split_values(self.include), "exclude": split_values(self.exclude)}
        if self.runs is not None:
            fields["runs"] = self.runs
        if self.ca_file:
            fields["ca_certificate"] = _read_certificates(self.ca_file)
        return validate_options(SourceOptions, {name: value for name, value in fields.items() if value is not None})


DEFAULT_AIRFLOW_OPTIONS = AirflowOptions()


def split_values(arguments: list[str] | None) -> list[str] | None:
    return (
        None
        if arguments is None
        else [value.strip() for argument in arguments for value in argument.split(",") if value.strip()]
    )


def _read_certificates(path: Path) -> str:
    der_hint = "Convert a DER certificate with `openssl x509 -inform der -in FILE`."
    try:
        text = decode_text(path.read_bytes(), str(path))
    except DagwatchError as error:
        raise DagwatchError(f"{error} {der_hint}") from None
    # Keep only the certificates: the file may also contain a private key.
    certificates = re.findall(r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", text, re.ASCII)
    if not certificates:
        raise DagwatchError(f"{path} has no PEM certificate. {der_hint}")
    return "\n".join(certificates)
