from cyclopts import App
lazy from pydantic import SecretStr

from dagwatch.cli.app import app
from dagwatch.cli.options import Flag
from dagwatch.cli.output import AsJson, print_rows
from dagwatch.cli.secret_input import read_secret
from dagwatch.domain.errors import DagwatchError
lazy from dagwatch.cli.context import NO_LIMIT, open_context
lazy from dagwatch.services import odd

odd_app = app.command(App(name="odd", help="Publish to an Open Data Discovery Platform."))


@odd_app.command(name="connect")
def connect_platform(source: str, *, url: str, token_stdin: Flag = False, oddrn: str | None = None) -> None:
    """Start publishing a source's DAGs, tasks, task runs and lineage. Running it again republishes everything.

    Parameters
    ----------
    source
        The source's name.
    url
        The ODD Platform's URL.
    token_stdin
        Read the collector token from standard input.
    oddrn
        This Airflow's ODDRN. Use //airflow/internal_host to keep the entities that ODD's own plugin created.
    """
    if not token_stdin:
        raise DagwatchError("Pass the collector token on standard input, with --token-stdin.")
    request = odd.OddPlatformRequest(source=source, url=url, token=SecretStr(read_secret("token")), oddrn=oddrn)
    platform = odd.connect_odd_platform(open_context(), request)
    print(f"The server will publish {source} to {platform.url} as {platform.oddrn}. See `dagwatch odd list`.")


@odd_app.command(name="list")
def list_platforms(*, as_json: AsJson = False) -> None:
    """List the published sources, with the time of the last successful publication and any error."""
    platforms = odd.list_odd_platforms(open_context(), limit=NO_LIMIT).items
    rows = [platform.model_dump(mode="json") for platform in platforms]
    print_rows(rows, ["source", "url", "oddrn", "published_at", "error"], as_json=as_json)


@odd_app.command(name="disconnect")
def disconnect_platform(source: str) -> None:
    """Stop publishing a source. Entities that were already published remain in the platform.

    Parameters
    ----------
    source
        The source's name.
    """
    odd.disconnect_odd_platform(open_context(), source)
