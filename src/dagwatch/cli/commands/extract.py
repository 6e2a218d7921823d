import os
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated
lazy from tempfile import mkstemp

from cyclopts import Parameter

from dagwatch.cli.airflow_options import DEFAULT_AIRFLOW_OPTIONS, AirflowOptions
from dagwatch.cli.app import app
from dagwatch.cli.options import Flag
from dagwatch.cli.output import AsJson, open_progress_reporter, print_rows
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.connectors.airflow.client import AirflowClient
lazy from dagwatch.connectors.dagwatch_client import DagwatchClient
lazy from dagwatch.domain.sources import normalize_url
lazy from dagwatch.ingestion.pull import extract as extraction


@app.command(name="extract")
def extract_facts(
    *,
    airflow_options: AirflowOptions = DEFAULT_AIRFLOW_OPTIONS,
    server_url: Annotated[str | None, Parameter(name="--server")] = None,
    output_path: Annotated[Path | None, Parameter(name="--out")] = None,
    source_code: bool = True,
    full_logs: Flag = False,
    dry_run: Flag = False,
    as_json: AsJson = False,
) -> None:
    """Read data from Airflow's REST API, and send it to a Dagwatch server or save it as a bundle file.

    Parameters
    ----------
    server_url
        The URL of the Dagwatch server to send new data to. The source's token is read from DAGWATCH_TOKEN.
    output_path
        Save the bundle in this file, for `dagwatch upload`.
    source_code
        Include the DAGs' source code.
    full_logs
        Include the full log of a failed task try instead of only its last lines.
    dry_run
        Print the counts of what was read, without sending or saving it.
    """
    if not (server_url or output_path or dry_run):
        raise DagwatchError("Specify a destination for the bundle: --server URL or --out FILE.")
    url = airflow_options.require_url()
    options = airflow_options.build_source_options(source_code=source_code, full_logs=full_logs)
    credentials = airflow_options.read_credentials()
    with ExitStack() as stack:
        server_client = stack.enter_context(_create_server_client(server_url)) if server_url else None
        sync_state, server_error = None, None
        try:
            sync_state = extraction.fetch_sync_state(server_client) if server_client else None
        except DagwatchError as error:
            # Read Airflow anyway: these runs may be deleted from it before the server is available again.
            server_error = error
        temporary_file = _create_temporary_file(None if dry_run else output_path)
        stack.callback(temporary_file.unlink, missing_ok=True)
        with (
            AirflowClient(url, credentials, options.ca_certificate) as client,
            temporary_file.open("wb") as file,
            open_progress_reporter("Reading") as on_progress,
        ):
            counts, partial_reason = extraction.extract_bundle(client, options, sync_state, file, on_progress)
        bundle = temporary_file.replace(output_path) if output_path and not dry_run else temporary_file
        if server_client and not dry_run and not server_error:
            try:
                extraction.upload_bundle(bundle, server_client)
            except DagwatchError as error:
                server_error = error
        if server_error and not dry_run:
            unsent_bundle = output_path or _save_unsent_bundle(bundle)
            command = shlex.join(["dagwatch", "upload", str(unsent_bundle), "--server", str(server_url)])
            raise DagwatchError(f"{server_error}\nThe bundle is kept. Send it with: {command}")
    result = "dry run" if dry_run else f"sent to {server_url}" if server_url else f"saved in {output_path}"
    print_rows([counts | {"result": result}], [*counts, "result"], as_json=as_json)
    if server_error:
        raise server_error
    if partial_reason:
        raise DagwatchError(f"The bundle is partial, so it removes nothing. {partial_reason}")


@app.command(name="upload")
def upload_bundle(file: Path, *, server_url: Annotated[str, Parameter(name="--server")]) -> None:
    """Upload a saved bundle. Uploading the same bundle again changes nothing.

    Parameters
    ----------
    file
        A bundle that `dagwatch extract --out` saved.
    server_url
        The Dagwatch server's URL. The source's token is read from DAGWATCH_TOKEN.
    """
    with _create_server_client(server_url) as server_client:
        print(f"Sent {extraction.upload_bundle(file, server_client)} facts to {server_client.url}.")


def _create_server_client(url: str) -> DagwatchClient:
    token = os.environ.get("DAGWATCH_TOKEN", "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise DagwatchError("Set DAGWATCH_TOKEN to a token from `dagwatch token create NAME --source SOURCE`.")
    return DagwatchClient(normalize_url(url), token)


def _create_temporary_file(output_path: Path | None) -> Path:
    """Create a file with mode 0600. The caller renames it to `output_path` only when the bundle is complete."""
    if output_path and (not output_path.parent.is_dir() or (output_path.exists() and not output_path.is_file())):
        raise DagwatchError(f"--out must be a file path in an existing directory, but it is {output_path}.")
    descriptor, name = mkstemp(".jsonl.gz", "dagwatch-bundle-", output_path and output_path.parent)
    os.close(descriptor)
    return Path(name)


def _save_unsent_bundle(temporary_file: Path) -> Path:
    """Move the bundle to the working directory, where a CI job can collect it. If that fails, rename it in place."""
    try:
        return Path(shutil.move(temporary_file, Path.cwd() / temporary_file.name))
    except OSError:
        return temporary_file.rename(temporary_file.with_name(f"kept-{temporary_file.name}"))
