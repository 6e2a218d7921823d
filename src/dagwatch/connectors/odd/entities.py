"""The subset of ODD's ingestion schema that Dagwatch reads or writes. Other fields are ignored."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from dagwatch.domain.facts import Time

Oddrn = Annotated[str, Meta(min_length=1, max_length=2000, pattern=r"^[^\x00]*$")]


class OddStruct(Struct, omit_defaults=True):
    pass


class Metadata(OddStruct):
    schema_url: str
    metadata: dict[str, Any]


class Tag(OddStruct):
    name: str


class DataFlow(OddStruct):
    """The inputs and outputs of a data transformer, data consumer or data input."""

    inputs: list[str] | None = None
    outputs: list[str] | None = None


class EntityRun(OddStruct):
    """A run of a transformer or of a quality test."""

    status: str
    start_time: Time
    end_time: Time | None = None
    status_reason: str | None = None
    transformer_oddrn: Oddrn | None = None
    data_quality_test_oddrn: Oddrn | None = None


class Group(OddStruct):
    entities_list: list[str]


class FieldType(OddStruct):
    logical_type: str | None = None


class Field(OddStruct):
    name: str
    type: FieldType
    description: str | None = None


class Table(OddStruct):
    field_list: list[Field]


class QualityTest(OddStruct):
    dataset_list: list[str]
    expectation: dict[str, Any]


class Entity(OddStruct):
    oddrn: Oddrn
    name: str
    type: str
    description: str | None = None
    owner: str | None = None
    metadata: list[Metadata] | None = None
    tags: list[Tag] | None = None
    dataset: Table | None = None
    data_transformer: DataFlow | None = None
    data_consumer: DataFlow | None = None
    data_input: DataFlow | None = None
    data_transformer_run: EntityRun | None = None
    data_quality_test: QualityTest | None = None
    data_quality_test_run: EntityRun | None = None
    data_entity_group: Group | None = None


class EntityList(OddStruct):
    data_source_oddrn: Oddrn
    # Decoded one at a time, so that an invalid entity does not fail the others.
    items: list[Raw] | None = None


class DataSource(OddStruct):
    oddrn: Oddrn
    name: str


class DataSourceList(OddStruct):
    items: list[DataSource]
