"""Validates and stores the source settings that users enter through the API, the CLI or a YAML file."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from dagwatch.catalog.sources import Source, add_source, get_source, load_credentials, require_same_host, update_source
from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.sources import Credentials, SourceOptions
lazy from dagwatch.connectors.airflow.client import create_ssl_context, normalize_airflow_url
lazy from dagwatch.ingestion.pull.client_factory import get_source_key
lazy from dagwatch.lineage.parent_resolution import resolve_all_parents


class SourceConfig(BaseModel):
    """When a source is edited, omitted fields keep their stored values. A null `url` makes it push-only."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    url: str | None = None
    username: str | None = None
    password: str | None = Field(default=None, repr=False)
    token: str | None = Field(default=None, repr=False)
    options: SourceOptions = SourceOptions()

    def merge_credentials(self, conn: sa.Connection, source: Source | None, url: str | None) -> Credentials | None:
        """Returns None if no credential is given. An omitted username or password is the stored one of `source`."""
        provided_fields = {name: value for name in ("username", "password", "token") if (value := getattr(self, name))}
        if source and url and set(provided_fields) in ({"username"}, {"password"}):
            stored = load_credentials(conn, source)
            if stored and stored.username:
                if not self.password:
                    require_same_host(source, url)
                provided_fields = stored.model_dump(exclude_none=True) | provided_fields
        if set(provided_fields) not in (set(), {"token"}, {"username", "password"}):
            raise DagwatchError(
                "Give either a username and a password, or a token.",
                field="token" if self.token else "username" if self.password else "password",
            )
        return Credentials(**provided_fields) if provided_fields else None

    def merge_with_source(self, source: Source | None) -> tuple[str | None, SourceOptions]:
        """Returns the URL and options that result from applying this config to `source`."""
        url = source.url if source and "url" not in self.model_fields_set else self.url
        provided_options = self.options.model_dump(exclude_unset=True)
        if provided_options.get("ca_certificate"):
            create_ssl_context(provided_options["ca_certificate"])
        options = source.options.model_copy(update=provided_options) if source else self.options
        return normalize_airflow_url(url) if url and url.strip() else None, options


def register_source(conn: sa.Connection, name: str, config: SourceConfig, now: datetime) -> Source:
    url, options = config.merge_with_source(None)
    return add_source(conn, name, now, url, config.merge_credentials(conn, None, url), options)


def edit_source(conn: sa.Connection, name: str, config: SourceConfig, now: datetime) -> Source:
    source = get_source(conn, name)
    url, options = config.merge_with_source(source)
    edited_source = update_source(conn, source, now, url, config.merge_credentials(conn, source, url), options)
    if options.attach_to != source.options.attach_to:
        resolve_all_parents(conn)
    return edited_source


def resolve_connection(
    conn: sa.Connection, name: str | None, config: SourceConfig
) -> tuple[str, Credentials | None, str | None, str | None]:
    """Returns (url, credentials, CA certificate, key) from `config`, with omitted values from source `name`."""
    source = get_source(conn, name) if name else None
    url, options = config.merge_with_source(source)
    if url is None:
        raise DagwatchError("There is no URL to test.", field="url")
    credentials = config.merge_credentials(conn, source, url)
    if source and source.has_credentials and credentials is None:
        require_same_host(source, url)
        credentials = load_credentials(conn, source)
    return url, credentials, options.ca_certificate, get_source_key(conn, source, url)
