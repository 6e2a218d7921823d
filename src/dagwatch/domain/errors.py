"""Errors whose message is written for the user. The API and the CLI show them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

lazy from dagwatch.domain.masking import mask_text


class DagwatchError(Exception):
    """The request cannot be carried out as given.

    `field` is the dotted path of the invalid input. A form shows `message` beside that field, so it names no API field
    or flag. `str(error)` is for the CLI, logs and scripts: it is `detail`, which may name them, or else `message`.
    """

    status = 400

    def __init__(self, message: str, *, field: str | None = None, detail: str | None = None) -> None:
        super().__init__(detail or message)
        self.message, self.field = message, field


class FieldError(DagwatchError):
    """An error whose `detail` is its message, prefixed with the field. `apply` reports it at the key of that name."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message[:1].upper() + message[1:], field=field, detail=f"{field}: {message}")


class ModelFieldError(DagwatchError, ValueError):
    """Raised by a pydantic model validator. `field` is relative to the model."""


class UnauthenticatedError(DagwatchError):
    status = 401


class ForbiddenError(DagwatchError):
    status = 403


class NotFoundError(DagwatchError):
    status = 404


class ConflictError(DagwatchError):
    status = 409


class TooLargeError(DagwatchError):
    status = 413


class TooManyRequestsError(DagwatchError):
    status = 429


class UnavailableError(DagwatchError):
    status = 503


class UpstreamError(DagwatchError):
    """A system that Dagwatch called, such as Airflow, failed or rejected the request."""

    status = 502

    def __init__(self, message: str) -> None:
        # The other system can echo a secret.
        super().__init__(mask_text(message))


@contextmanager
def set_error_field(field: str) -> Iterator[None]:
    """Attribute a DagwatchError that the block raises to the input `field`."""
    try:
        yield
    except DagwatchError as error:
        error.field = field
        raise


def describe_decode_error(error: Exception) -> str:
    """Returns the decoder's message, or a user-facing one for a RecursionError."""
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
