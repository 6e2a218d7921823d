"""Settings of one installation, read from DAGWATCH_* environment variables."""

from pathlib import Path
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.validation_messages import get_validation_message


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DAGWATCH_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: user_data_path("dagwatch"))
    database_url: SecretStr | None = None
    secret_key: SecretStr | None = None
    public_url: str = "http://127.0.0.1:8700"
    heartbeat_url: SecretStr | None = None
    retention_days: int | None = Field(default=None, ge=1, le=36_500)
    # How often an unacknowledged incident is repeated, unless a team sets its own interval. 0 is never.
    reminder_minutes: float = Field(default=1440, ge=0, le=43_200)
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "openid profile email"
    oidc_groups_claim: str = "groups"

    @field_validator("home")
    @classmethod
    def _expand_home(cls, home: Path) -> Path:
        return home.expanduser()

    @field_validator("public_url")
    @classmethod
    def _validate_public_url(cls, url: str) -> str:
        if urlsplit(url).scheme not in ("http", "https"):
            raise ValueError("it must start with http:// or https://")
        return url.rstrip("/")

    @property
    def path_prefix(self) -> str:
        return urlsplit(self.public_url).path


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first_error = error.errors()[0]
        raise DagwatchError(
            f"DAGWATCH_{str(first_error['loc'][0]).upper()}: {get_validation_message(first_error)}"
        ) from None
