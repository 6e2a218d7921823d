import shlex
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from cyclopts import App, Parameter

from dagwatch.cli.airflow_options import AirflowOptions, split_values
from dagwatch.cli.app import app
from dagwatch.cli.options import Flag
from dagwatch.cli.output import AsJson, open_progress_reporter, print_rows
from dagwatch.cli.secret_input import read_secret
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.cli.context import NO_LIMIT, open_context
lazy from dagwatch.ingestion.pull.client_factory import ProbeResult
lazy from dagwatch.services import sources
lazy from dagwatch.services.access import Context
lazy from dagwatch.worker import drain_jobs

source_app = app.command(App(name="source", help="Manage the Airflow deployments to monitor."))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SourceSettings(AirflowOptions):
    poll_s: Annotated[int | None, Parameter(name="--poll")] = None
    """The poll interval in seconds (default: 30)."""
    source_code: Annotated[bool | None, Parameter(negative="--no-source-code")] = None
    """Store the DAGs' source code (default: on)."""
    full_logs: Annotated[bool | None, Parameter(negative="--no-full-logs")] = None
    """Store the full log of a failed task try instead of only its last lines (default: off)."""
    web_url: str | None = None
    """The URL of this Airflow's web UI, if it differs from --url."""
    attach_to: list[str] | None = None
    """Another source to whose tasks this source may attach its jobs and checks. Repeat it, or separate with commas."""

    def build_config_fields(self, *, is_edit: bool = False) -> dict[str, Any]:
        """Return the fields of a SourceConfig. Only the specified options are included."""
        extra_fields = {"source_code": self.source_code, "full_logs": self.full_logs, "web_url": self.web_url}
        options = self.build_source_options(poll_s=self.poll_s, attach_to=split_values(self.attach_to), **extra_fields)
        fields: dict[str, Any] = {"options": options} | ({} if self.url is None else {"url": self.url})
        if is_edit and self.password_stdin and not (self.username or self.token_stdin):
            return fields | {"password": read_secret("password")}
        credentials = self.read_credentials()
        return fields | (credentials.model_dump() if credentials else {})


DEFAULT_SOURCE_SETTINGS = SourceSettings()


@source_app.command(name="add")
def add_source(name: str, *, settings: SourceSettings = DEFAULT_SOURCE_SETTINGS) -> None:
    """Register an Airflow deployment as a source. Without --url, the source only receives pushed data.

    Parameters
    ----------
    name
        A name for the source.
    """
    request, context = sources.CreateSourceRequest(name=name, **settings.build_config_fields()), open_context()
    source = sources.add_source(context, request)
    print(f"Added {name}.")
    if source.url is None:
        print(f"It receives pushes. Create a push token: dagwatch token create NAME --source {shlex.quote(name)}")
    else:
        _print_probe_result(_probe_source(context, name))


@source_app.command(name="edit")
def edit_source(name: str, *, settings: SourceSettings = DEFAULT_SOURCE_SETTINGS) -> None:
    """Change the given settings of a source. An empty --url stops pulling, and an empty value clears a list.

    Parameters
    ----------
    name
        The source's name.
    """
    config, context = sources.EditSourceRequest(**settings.build_config_fields(is_edit=True)), open_context()
    sources.edit_source(context, name, config)
    print(f"Changed {name}.")
    if config.url or config.password or config.token:
        _print_probe_result(_probe_source(context, name))


@source_app.command(name="list")
def list_sources(*, as_json: AsJson = False) -> None:
    """List the sources and their status."""
    views = sources.list_sources(open_context(), limit=NO_LIMIT).items
    rows = [view.model_dump(mode="json") for view in views]
    if not as_json:
        for row, view in zip(rows, views, strict=True):
            row["airflow"], row["dags"] = view.airflow_version, view.dag_count
            row["sync"] = view.sync and ": ".join(filter(None, (view.sync.status, view.sync.error)))
            row["last_heard"] = [
                f"{method.way} {method.last_heard_at.astimezone():%Y-%m-%d %H:%M}" for method in view.ways
            ]
    print_rows(rows, ["name", "url", "airflow", "dags", "last_heard", "sync"], as_json=as_json)


@source_app.command(name="test")
def check_source(name: str) -> None:
    """Test a source's URL and credentials.

    Parameters
    ----------
    name
        The source's name.
    """
    result = _probe_source(open_context(), name)
    if not result.ok:
        raise DagwatchError(result.message)
    print(result.message)


@source_app.command(name="remove")
def remove_source(name: str, *, is_confirmed: Annotated[Flag, Parameter(name="--yes")] = False) -> None:
    """Remove a source, including its history and its push tokens.

    Parameters
    ----------
    name
        The source's name.
    is_confirmed
        Confirm the removal.
    """
    context = open_context()
    if not is_confirmed:
        source = sources.get_source(context, name)
        raise DagwatchError(f"This deletes all stored data of source {source.name!r}. Add --yes to confirm.")
    sources.remove_source(context, name)
    print(f"Removed {name}.")


@source_app.command(name="discard-dead-letters")
def discard_dead_letters(name: str, *, is_confirmed: Annotated[Flag, Parameter(name="--yes")] = False) -> None:
    """Delete the pushes that a source accepted but cannot ingest, so that its watermark advances again.

    Parameters
    ----------
    name
        The source's name.
    is_confirmed
        Confirm the deletion.
    """
    context = open_context()
    if not is_confirmed and (dead_letters := sources.get_source(context, name).dead_letters).count:
        raise DagwatchError(
            f"This deletes the data in the dead letters of {name!r} (count: {dead_letters.count}, "
            f"last error: {dead_letters.error}). Add --yes to confirm."
        )
    print(f"Dead letters discarded: {sources.discard_dead_letters(context, name).discarded if is_confirmed else 0}.")


def _probe_source(context: Context, name: str) -> ProbeResult:
    return sources.probe_source(context, sources.SourceTestRequest(name=name))


def _print_probe_result(result: ProbeResult) -> None:
    print(result.message if result.ok else f"Warning: {result.message}", file=sys.stdout if result.ok else sys.stderr)


@app.command(name="sync")
def sync_sources(source: str | None = None, *, full: Flag = False, as_json: AsJson = False) -> None:
    """Pull from Airflow now, and return when the results are stored.

    Parameters
    ----------
    source
        The source to sync (default: every source that has a URL).
    full
        Run a full sync instead of an incremental one.
    """
    context = open_context()
    names = (
        [source] if source else [view.name for view in sources.list_sources(context, limit=NO_LIMIT).items if view.url]
    )
    if not names:
        raise DagwatchError("No source has a URL to pull from. Add one with `dagwatch source add NAME --url URL`.")
    rows, errors = [], []
    for name in names:
        with open_progress_reporter(name) as on_progress:
            status = sources.sync_and_wait(context, name, full=full, on_progress=on_progress)
        view = sources.get_source(context, name)
        row = {"source": name, "airflow_version": view.airflow_version, "dags": view.dag_count}
        rows.append(row | status.model_dump(mode="json", include={"status", "error", "started_at", "ended_at"}))
        if status.error:
            result_text = "was partial, so nothing was removed" if status.status == "partial" else "failed"
            errors.append(f"The sync of {name} {result_text}. {status.error}")
    drain_jobs(context.db, datetime.now(UTC))
    print_rows(rows, ["source", "airflow_version", "dags", "status"], as_json=as_json)
    if errors:
        raise DagwatchError("\n".join(errors))
