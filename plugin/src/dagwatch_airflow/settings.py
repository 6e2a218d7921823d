"""Loads the plugin's settings. In order of precedence: environment variables, Airflow Variables, a Connection."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dagwatch_airflow.versions import AIRFLOW_VERSION_INFO

NOT_CONFIGURED_MESSAGE = (
    "Dagwatch is disabled: set DAGWATCH_URL and DAGWATCH_TOKEN, or the Variables dagwatch_url and dagwatch_token, "
    "or the host and password of the Connection {connection}."
)


class SettingsError(ValueError):
    """An invalid setting. The message names the setting and never contains the token."""


@dataclass(frozen=True)
class Options:
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    source_code: bool = True
    full_logs: bool = False
    spool_limit: int = 100 * 2**20
    memory_limit: int = 0
    prompt_stop: bool = False
    query_tags: bool = True
    query_comments: bool = False

    @property
    def filter_key(self) -> str:
        """Lets the server tell a change of the globs from the deletion of a DAG."""
        return hashlib.sha256(repr((sorted(self.include), sorted(self.exclude))).encode()).hexdigest()

    @property
    def is_filtered(self) -> bool:
        return bool(self.include or self.exclude)

    def includes_dag(self, dag_id: str) -> bool:
        if self.include and not any(fnmatchcase(dag_id, glob) for glob in self.include):
            return False
        return not any(fnmatchcase(dag_id, glob) for glob in self.exclude)


@dataclass(frozen=True)
class Settings:
    url: str
    token: str = field(repr=False)
    options: Options = Options()
    # The origin of each configured setting, by setting name.
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)


def parse_size(value: object) -> int:
    """Parses a size such as 2GiB, 1.5 GB, 512Mi or 512M into bytes. Returns 0, meaning no limit, for 0 and off."""
    text = str(value).strip().lower()
    if text in ("0", "off", "none", "false"):
        return 0
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])(i?)b?", text)):
        raise SettingsError(f"{value!r} is not a valid size. Use a number and a unit, such as 512MiB or 2GiB.")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1))


def _parse_boolean(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise SettingsError(f"{value!r} is not a valid boolean. Use true or false.")
    return text in ("true", "yes", "on", "1")


def _parse_globs(value: object) -> tuple[str, ...]:
    text = ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
    return tuple(re.findall(r"[^,;\s]+", text))


_PARSERS: dict[str, Callable[[object], Any]] = {
    "include": _parse_globs,
    "exclude": _parse_globs,
    "source_code": _parse_boolean,
    "full_logs": _parse_boolean,
    "spool_limit": parse_size,
    "memory_limit": parse_size,
    "prompt_stop": _parse_boolean,
    "query_tags": _parse_boolean,
    "query_comments": _parse_boolean,
}


def get_connection_id() -> str:
    return os.environ.get("DAGWATCH_CONNECTION") or "dagwatch"


def get_spool_directory() -> Path:
    from airflow.configuration import AIRFLOW_HOME

    return Path(os.environ.get("DAGWATCH_SPOOL") or Path(AIRFLOW_HOME, "dagwatch-spool")).expanduser()


def apply_environment_overrides(options: Mapping[str, Any]) -> Options:
    """Overrides `options`, which another process loaded, with this process's environment variables."""
    overrides = {name: _parse_option(name, *entry) for name, entry in _read_environment(*_PARSERS).items()}
    return Options(**{name: value for name, value in {**options, **overrides}.items() if name in _PARSERS})


def load_settings(*, in_task: bool = False, with_options: bool = True) -> Settings | None:
    """Returns None if no URL is configured. With `with_options=False`, invalid options are ignored.

    Reading a Variable commits and closes this thread's database session, so never call this while Airflow uses it.
    """
    values = _read_environment("url", "token", *_PARSERS)
    if "url" not in values and (url := _get_variable("dagwatch_url", in_task)):
        values["url"] = url, "the Variable dagwatch_url"
    if "url" in values and "token" not in values and (token := _get_variable("dagwatch_token", in_task)):
        values["token"] = token, "the Variable dagwatch_token"
    is_complete = "url" in values and "token" in values
    connection_values = {} if is_complete else _read_connection_settings(in_task, with_options)
    merged_values = {**connection_values, **values}
    if "url" not in merged_values:
        return None
    if "token" not in merged_values:
        raise SettingsError(f"A URL is set in {merged_values['url'][1]}, but no token is set.")
    if not with_options:
        return Settings(_parse_url(*merged_values["url"]), _parse_token(*merged_values["token"]))
    variable_options = _parse_options_json(_get_variable("dagwatch_options", in_task), "the Variable dagwatch_options")
    values = {**connection_values, **variable_options, **values}
    options = Options(**{name: _parse_option(name, *values[name]) for name in _PARSERS if name in values})
    origins = {name: origin for name, (_, origin) in values.items()}
    return Settings(_parse_url(*values["url"]), _parse_token(*values["token"]), options, origins)


def _parse_option(name: str, value: object, origin: str) -> Any:
    try:
        return _PARSERS[name](value)
    except SettingsError as error:
        raise SettingsError(f"Invalid option {name} in {origin}: {error}") from None


def _parse_url(value: str, origin: str) -> str:
    url = value.strip().rstrip("/")
    if not re.fullmatch(r"(?i)https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise SettingsError(f"The URL in {origin} must look like https://dagwatch.example.com.")
    return url


def _parse_token(value: str, origin: str) -> str:
    if not re.fullmatch(r"[!-~]+", value.strip()):
        raise SettingsError(f"The token in {origin} contains a space or another invalid character.")
    return value.strip()


def _read_environment(*names: str) -> dict[str, tuple[Any, str]]:
    variables = {name: f"DAGWATCH_{name.upper()}" for name in names}
    return {name: (value, key) for name, key in variables.items() if (value := os.environ.get(key, "").strip())}


def _parse_options_json(text: str | None, origin: str) -> dict[str, tuple[Any, str]]:
    try:
        options = json.loads(text or "{}")
    except ValueError:
        options = None
    if not isinstance(options, dict):
        raise SettingsError(f'Options in {origin} must be a JSON object, such as {{"exclude": "scratch_*"}}.')
    if unknown_names := sorted(set(options) - set(_PARSERS)):
        raise SettingsError(f"Unknown option {unknown_names[0]!r} in {origin}. Valid options: {', '.join(_PARSERS)}.")
    return {name: (value, origin) for name, value in options.items() if value is not None}


def _read_connection_settings(in_task: bool, with_options: bool) -> dict[str, tuple[Any, str]]:
    if not (connection := find_connection(get_connection_id(), in_task=in_task)):
        return {}
    origin = f"the Connection {get_connection_id()}"
    values = _parse_options_json(connection.extra, origin) if with_options else {}
    if host := (connection.host or "").strip():
        # As in Airflow's HTTP connections, the scheme may be in the host or in the schema.
        schema = (connection.schema or "").strip("/")
        scheme = schema if schema in ("http", "https") else "http" if connection.conn_type == "http" else "https"
        parts = urlsplit(host if "://" in host else f"{scheme}://{host}")
        port = f":{connection.port}" if connection.port and not parts.port else ""
        path = parts.path or ("" if schema in ("http", "https") else f"/{schema}")
        values["url"] = f"{parts.scheme}://{parts.netloc}{port}{path}", origin
    if connection.password:
        values["token"] = connection.password, origin
    return values


def find_connection(conn_id: str, *, in_task: bool) -> Any:
    try:
        if in_task and AIRFLOW_VERSION_INFO >= (3, 0):
            from airflow.sdk import Connection as TaskConnection

            return TaskConnection.get(conn_id)
        from airflow.models import Connection

        return Connection.get_connection_from_secrets(conn_id)
    except Exception as error:
        # Matched by name, because the exception's module differs between Airflow versions.
        if type(error).__name__ == "AirflowNotFoundException":
            return None
        raise


def _get_variable(key: str, in_task: bool) -> Any:
    if in_task and AIRFLOW_VERSION_INFO >= (3, 0):
        from airflow.sdk import Variable as TaskVariable

        return TaskVariable.get(key, None)
    from airflow.models import Variable

    return Variable.get(key, None)
