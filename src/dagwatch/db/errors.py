"""Translates database exceptions to user-facing errors."""

from sqlalchemy import exc

from dagwatch.domain.errors import ConflictError, DagwatchError, TooLargeError, UnavailableError


def translate_database_error(error: BaseException) -> DagwatchError | None:
    """Returns None if `error` is not a database error, or if only a bug in Dagwatch can cause it."""
    cause = getattr(error, "orig", None)
    sqlstate = getattr(cause, "sqlstate", None) or ""
    if getattr(cause, "sqlite_errorname", None) == "SQLITE_ERROR":
        return None
    if sqlstate.startswith("54"):
        return TooLargeError("A name or value is too long for the database.")
    if isinstance(error, exc.DataError):
        return DagwatchError("A number or string is outside the range that the database can store.")
    if isinstance(error, exc.IntegrityError):
        return ConflictError("The request conflicts with a concurrent change. Try again.")
    if is_database_locked(error):
        return UnavailableError("The database is unavailable: another process has locked its file. Try again.")
    # SQLSTATE class 25: the server became read-only in a failover, or terminated an idle transaction.
    if isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError) or sqlstate.startswith("25"):
        return UnavailableError("The database is unavailable or its disk is full. Try again.")
    return None


def is_database_locked(error: BaseException) -> bool:
    return getattr(getattr(error, "orig", None), "sqlite_errorname", "").startswith("SQLITE_BUSY")


def is_database_unavailable(error: BaseException) -> bool:
    return isinstance(translate_database_error(error), UnavailableError)


def get_driver_message(error: BaseException) -> str:
    """Returns the first line of the driver's message, which excludes the SQL statement."""
    return str(getattr(error, "orig", error)).partition("\n")[0]
