from datetime import UTC, datetime
from typing import Literal

from dagwatch.cli.app import app
lazy from dagwatch.api import server
lazy from dagwatch.auth import sessions, users
lazy from dagwatch.cli.logging_setup import configure_logging
lazy from dagwatch.db.encryption import check_key
lazy from dagwatch.db.engine import open_database
lazy from dagwatch.settings import load_settings


@app.command(name="serve")
def run_server(*, host: str = "127.0.0.1", port: int = 8700, role: Literal["all", "api", "worker"] = "all") -> None:
    """Migrate the database, then run the API, the web UI and the worker.

    Parameters
    ----------
    host
        The address to listen on.
    port
        The port to listen on.
    role
        For multiple replicas: api runs no background jobs, and worker serves only /healthz.
    """
    configure_logging()
    with server.open_listener(host, port) as listener:
        settings = load_settings()
        if "public_url" not in settings.model_fields_set:
            public_host = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
            settings.public_url = f"http://{public_host}:{listener.getsockname()[1]}"
        db = open_database(settings)
        startup_message = f"Dagwatch is at {settings.public_url}"
        with db.write() as conn:
            check_key(conn)
            if role != "worker" and not users.has_administrator(conn):
                link = sessions.issue_link(conn, settings.public_url, "welcome", None, datetime.now(UTC))
                startup_message += f"\nCreate the administrator with this one-time link: {link}"
        print(startup_message, flush=True)
        server.run_server(db, listener, role)
