"""Authorization and auditing of service calls."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass, replace
from datetime import datetime
from functools import update_wrapper
from pathlib import Path
from typing import Annotated, Any, Concatenate

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from dagwatch.auth.audit import PendingEntry
from dagwatch.auth.changes import Values, compute_version, list_changes
from dagwatch.auth.principals import Principal
from dagwatch.auth.scope import AccessScope
from dagwatch.catalog.teams import get_team_id
from dagwatch.db.encryption import decrypt_secret
from dagwatch.db.engine import Database
from dagwatch.db.locks import Lock, acquire_lock
from dagwatch.domain.errors import ConflictError, DagwatchError, ForbiddenError
from dagwatch.domain.permissions import Permission

MAX_TARGET_VALUE_CHARS = 1000
_EMPTY_SCOPE = AccessScope(frozenset())
# A preview changes nothing, so it is audited only if the caller lacks its permission.
PREVIEW_TARGET_FIELDS = ("source", "tag", "dag_id", "run_id", "task_id", "map_index", "state")


class EditRequest(BaseModel):
    """A mixin for the request of an edit, which is passed to `Context.write_item`."""

    version: Annotated[
        str | None,
        Field(exclude=True, description="The item's `version` when it was read. If it has changed, the status is 409."),
    ] = None


@dataclass(frozen=True)
class Context:
    db: Database
    caller: Principal
    now: datetime
    # The name of a team to which the caller has narrowed their scope.
    team: str | None = None
    # Set by `Service` for the duration of a call.
    _audit_entry: PendingEntry | None = None
    _scope: AccessScope = _EMPTY_SCOPE

    @property
    def scope(self) -> AccessScope:
        """The DAGs for which the caller has the permission of the service that is running."""
        return self._scope

    @property
    def audit_entry(self) -> PendingEntry:
        if self._audit_entry is None:
            raise RuntimeError("A service that changes data must declare an Audit.")
        return self._audit_entry

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Open a transaction that commits a change together with its audit entry."""
        with self.audit_entry.open_transaction(self.db) as conn:
            yield conn

    @contextmanager
    def write_item(
        self,
        label: str,
        read_values: Callable[[Connection], Values],
        *,
        version: str | None = None,
        is_new: bool = False,
    ) -> Iterator[Connection]:
        """Like `write`, and audit the item's values before and after. `label` is like "group named 'ops'".

        Raises ConflictError if `is_new` and the item exists, or if `version` is not that of its current values.
        """
        with self.write() as conn:
            acquire_lock(conn, Lock.SETTINGS)
            try:
                before = read_values(conn)
            except UnicodeEncodeError:
                # No stored item has an undecodable name, and the block reports why it is invalid.
                before = None
            if is_new and before is not None:
                raise ConflictError(f"A {label} already exists.", field="name")
            if version is not None and version != compute_version(before):
                raise ConflictError(
                    f"The {label} {'was removed' if before is None else 'changed'} after you loaded it, "
                    "so nothing was saved. Reload it, and repeat your edit."
                )
            yield conn
            self.record_changes(conn, before, read_values(conn))

    def record_changes(self, conn: Connection, before: Values, after: Values) -> None:
        def decrypt_if_possible(ciphertext: str) -> str:
            try:
                return decrypt_secret(conn, ciphertext)
            except DagwatchError:
                # After the key is lost, a secret must still be replaceable.
                return ciphertext

        self.audit_entry.changes += list_changes(before, after, decrypt_if_possible)


@dataclass(frozen=True)
class Audit:
    """Declares the audit entry of a change."""

    # Stored and shown to users, so it must not change. A callable receives the target.
    action: str | Callable[[Mapping[str, Any]], str]
    # The parameters, or fields of a parameter, that identify the target. No other value is logged: it may be a secret.
    target_fields: Sequence[str]
    # Commit the entry before the call, so that a crash cannot hide a request to Airflow or a committed batch.
    commit_first: bool = False
    # In a partial update, a field that is set to its default is part of the change.
    is_partial_update: bool = False

    def create_entry(self, context: Context, values: Mapping[str, Any], *, is_bounded: bool = True) -> PendingEntry:
        """If `is_bounded`, omit the values that are longer than MAX_TARGET_VALUE_CHARS."""
        target = {
            field: values[field]
            for field in self.target_fields
            if field in values and not (is_bounded and len(str(values[field])) > MAX_TARGET_VALUE_CHARS)
        }
        action = self.action if isinstance(self.action, str) else self.action(target)
        return PendingEntry(context.caller.name, action, target, context.now)

    def flatten_arguments(self, arguments: inspect.BoundArguments) -> dict[str, Any]:
        """Return the arguments and their fields by name, without those that have their default value."""
        values: dict[str, Any] = {}
        for name, value in arguments.arguments.items():
            if isinstance(value, BaseModel):
                values |= value.model_dump(mode="json", exclude_unset=True, exclude_defaults=not self.is_partial_update)
            elif is_dataclass(value) and not isinstance(value, type | Context):
                values |= {field: item for field, item in asdict(value).items() if item}
            elif value != arguments.signature.parameters[name].default:
                values[name] = str(value) if isinstance(value, Path) else value
        return values


class Service[**Parameters, Result]:
    """A function that checks the caller's permission, and writes one audit entry per call if it declares one."""

    def __init__(
        self,
        function: Callable[Concatenate[Context, Parameters], Result],
        permission: Permission,
        audit: Audit | None,
        per_team: bool,
    ) -> None:
        self.function, self.permission, self.audit, self.per_team = function, permission, audit, per_team
        update_wrapper(self, function)

    def __call__(self, context: Context, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if self.audit is None:
            return self.function(replace(context, _scope=self._authorize_caller(context)), *args, **kwargs)
        values = self.audit.flatten_arguments(inspect.signature(self.function).bind(context, *args, **kwargs))
        commit_first = self.audit.commit_first and context.caller.get_scope(self.permission) != _EMPTY_SCOPE
        entry = self.audit.create_entry(context, values, is_bounded=not commit_first)
        with entry.record_outcome(context.db, commit_first=commit_first):
            scope = self._authorize_caller(context)
            return self.function(replace(context, _audit_entry=entry, _scope=scope), *args, **kwargs)

    def _authorize_caller(self, context: Context) -> AccessScope:
        context.caller.require_permission(self.permission, per_team=self.per_team)
        scope = context.caller.get_scope(self.permission)
        if context.team is None or not self.per_team:
            return scope
        with context.db.read() as conn:
            team_ids = frozenset([get_team_id(conn, context.team)])
        if not scope.has_any_team(team_ids):
            raise ForbiddenError(f"This needs the permission {self.permission} for the team {context.team!r}.")
        return AccessScope(team_ids)

    def record_rejection(self, context: Context, raw_values: Mapping[str, Any], error: Exception) -> None:
        """Audit a request that was rejected before its arguments were parsed, and so was never called."""
        audit = self.audit or Audit(self.function.__name__.replace("_", " "), PREVIEW_TARGET_FIELDS)
        audit.create_entry(context, raw_values).record_error(context.db, error)


def service[**Parameters, Result](
    permission: Permission, audit: Audit | None = None, *, per_team: bool = False
) -> Callable[[Callable[Concatenate[Context, Parameters], Result]], Service[Parameters, Result]]:
    """With `per_team`, a team's members may call the service, which must then apply `context.scope`."""
    return lambda function: Service(function, permission, audit, per_team)
