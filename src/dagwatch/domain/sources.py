"""A source's credentials and options."""

from fnmatch import fnmatchcase
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from dagwatch.domain.errors import DagwatchError, set_error_field


class Credentials(BaseModel):
    """A username and password, or a bearer token."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    username: str | None = None
    password: str | None = Field(default=None, repr=False)
    token: str | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _check_auth_fields(self) -> Self:
        if bool(self.token) == bool(self.username and self.password):
            raise ValueError("give either a username and a password, or a token")
        return self


class SourceOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    poll_s: int = Field(default=30, ge=1, le=86_400)
    runs: int = Field(default=100, ge=0, le=100_000, description="Runs of each DAG that the first sync imports")
    include: list[str] = Field(default=[], description="Globs of DAG ids. An empty list includes all DAGs")
    exclude: list[str] = []
    source_code: bool = True
    full_logs: bool = False
    ca_certificate: str | None = Field(default=None, description="A private CA's certificate, as PEM text")
    web_url: str | None = Field(default=None, description="URL of Airflow's web UI, if it differs from `url`")
    attach_to: list[str] = Field(
        default=[], description="The other sources to whose tasks this source may attach its jobs and checks"
    )

    @field_validator("web_url")
    @classmethod
    def _normalize_web_url(cls, url: str | None) -> str | None:
        with set_error_field("options.web_url"):
            return normalize_url(url) if url else None

    def includes_dag(self, dag_id: str) -> bool:
        is_included = not self.include or any(fnmatchcase(dag_id, glob) for glob in self.include)
        return is_included and not self.excludes_dag(dag_id)

    def excludes_dag(self, dag_id: str) -> bool:
        """Considers only the `exclude` globs."""
        return bool(self.exclude) and any(fnmatchcase(dag_id, glob) for glob in self.exclude)


def normalize_url(url: str) -> str:
    """Strips the query and trailing slash. Error messages omit `url`, because it may contain a password."""
    try:
        parts = urlsplit(url.strip())
        is_http_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_http_url = False
    if not is_http_url:
        raise DagwatchError("The URL must look like https://airflow.example.com.", field="url")
    if "@" in parts.netloc:
        raise DagwatchError("The URL must not contain a username or password. Enter them separately.", field="url")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"
