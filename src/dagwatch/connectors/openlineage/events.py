"""The OpenLineage event schema. Facets are decoded lazily, so an invalid facet does not fail the whole event."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct

Name = Annotated[str, Meta(min_length=1, max_length=4000)]
Facets = dict[str, Raw]


class NamespacedName(Struct, gc=False):
    namespace: Name
    name: Name


class Job(NamespacedName):
    facets: Facets | None = None


class Dataset(NamespacedName, rename="camel"):
    facets: Facets | None = None
    input_facets: Facets | None = None
    output_facets: Facets | None = None


class RunId(Struct, rename="camel", gc=False):
    run_id: Annotated[str, Meta(min_length=1, max_length=200)]


class Run(RunId):
    facets: Facets | None = None


class Event(Struct, rename="camel", gc=False):
    event_time: str
    event_type: str | None = None
    run: Run | None = None
    job: Job | None = None
    dataset: Dataset | None = None
    inputs: list[Dataset] | None = None
    outputs: list[Dataset] | None = None


class Root(Struct, gc=False):
    run: RunId
    job: NamespacedName | None = None


class Parent(Struct, gc=False):
    run: RunId
    job: NamespacedName
    root: Root | None = None


class JobType(Struct, rename="camel", gc=False):
    integration: str | None = None
    job_type: str | None = None


class ErrorMessage(Struct, rename="camel"):
    message: str = ""
    stack_trace: str | None = None


class Sql(Struct, gc=False):
    query: str
    dialect: str | None = None


class Owner(Struct):
    name: str


class Ownership(Struct):
    owners: list[Owner]


class Documentation(Struct):
    description: str


class Field(Struct):
    name: str
    type: str | None = None
    description: str | None = None
    fields: list[Field] | None = None


class Schema(Struct):
    fields: list[Field]


class Symlinks(Struct):
    identifiers: list[NamespacedName]


class InputField(NamespacedName):
    field: str


class FieldLineage(Struct, rename="camel"):
    input_fields: list[InputField] = []


class ColumnLineage(Struct):
    fields: dict[str, FieldLineage]


class Statistics(Struct, rename="camel"):
    row_count: int | None = None
    size: int | None = None


class Assertion(Struct):
    success: bool
    assertion: str | None = None
    name: str | None = None
    column: str | None = None
    severity: str | None = None


class Assertions(Struct):
    assertions: list[Assertion]


def parse_event_time(text: str) -> datetime:
    """A timestamp without an offset is interpreted as UTC."""
    time = datetime.fromisoformat(text)
    if not 1970 <= time.year < 9000:
        raise ValueError(f"eventTime {text} is out of range")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
