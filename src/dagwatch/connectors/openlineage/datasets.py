"""Parses an event's dataset facets. Schemas and column lineage repeat from run to run, so they are cached."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache

from dagwatch.connectors.openlineage import events
from dagwatch.connectors.openlineage.events import Facets
from dagwatch.connectors.openlineage.facet_decoding import Decoded, FacetReader, decode_leniently
from dagwatch.domain.dataset_names import canonicalize_dataset
from dagwatch.domain.facts import DatasetName
from dagwatch.domain.lineage_facts import Check, Column, ColumnLineage, Dataset, JobName, OutputStatistics, TaskName


def get_dataset_name(dataset: events.NamespacedName) -> DatasetName:
    return DatasetName(dataset.namespace, dataset.name)


def parse_owners(reader: FacetReader, facets: Facets) -> list[str] | None:
    ownership = reader.read_facet(facets, "ownership", events.Ownership)
    return [owner.name for owner in ownership.owners] if ownership else None


def parse_description(reader: FacetReader, facets: Facets) -> str | None:
    documentation = reader.read_facet(facets, "documentation", events.Documentation)
    return documentation.description if documentation else None


def build_dataset_fact(reader: FacetReader, dataset: events.Dataset, observed_at: datetime) -> Dataset:
    facets = dataset.facets or {}
    symlinks = reader.read_facet(facets, "symlinks", events.Symlinks)
    return Dataset(
        observed_at=observed_at,
        dataset=get_dataset_name(dataset),
        columns=reader.unwrap_value("schema", _parse_schema(bytes(facets["schema"]))) if "schema" in facets else None,
        owners=parse_owners(reader, facets),
        description=parse_description(reader, facets),
        symlinks=[get_dataset_name(link) for link in symlinks.identifiers] if symlinks else [],
    )


def parse_column_links(reader: FacetReader, outputs: list[events.Dataset]) -> list[ColumnLineage]:
    links: list[ColumnLineage] = []
    for output in outputs:
        if output.facets and "columnLineage" in output.facets:
            decoded = _parse_column_lineage(output.namespace, output.name, bytes(output.facets["columnLineage"]))
            links += reader.unwrap_value("columnLineage", decoded) or []
    return links


def parse_output_statistics(reader: FacetReader, outputs: list[events.Dataset]) -> list[OutputStatistics]:
    return [
        OutputStatistics(get_dataset_name(output), facet.row_count, facet.size)
        for output in outputs
        if (facet := reader.read_facet(output.output_facets, "outputStatistics", events.Statistics))
    ]


def parse_checks(
    reader: FacetReader,
    dataset: events.Dataset,
    observed_at: datetime,
    reporter: TaskName | JobName | None = None,
    run_id: str | None = None,
    root_job_name: str | None = None,
) -> list[Check]:
    # The specification defines this as an input facet, but dbt has also sent it in `facets`.
    facet_name = "dataQualityAssertions"
    facet = reader.read_facet((dataset.facets or {}) | (dataset.input_facets or {}), facet_name, events.Assertions)
    assertions = facet.assertions if facet else []
    if not all(check.name or check.assertion for check in assertions):
        reader.errors.setdefault(facet_name, "An assertion has neither `assertion` nor `name`")
    return [
        Check(
            observed_at=observed_at,
            dataset=canonicalize_dataset(dataset.namespace, dataset.name),
            name=check.name or check.assertion or "unnamed assertion",
            column=check.column,
            passed=check.success,
            is_blocking=not (check.severity or "").lower().startswith("warn"),
            by=reporter,
            run_id=run_id,
            root_job_name=root_job_name,
        )
        for check in assertions
    ]


@lru_cache(maxsize=2000)
def _parse_schema(raw: bytes) -> Decoded[list[Column]]:
    schema, error = decode_leniently(raw, events.Schema)
    return Decoded(list(_flatten_fields(schema.fields, "")) if schema and schema.fields else None, error)


def _flatten_fields(fields: list[events.Field], prefix: str) -> Iterator[Column]:
    for field in fields:
        yield Column(prefix + field.name, field.type, field.description)
        yield from _flatten_fields(field.fields or [], f"{prefix}{field.name}.")


@lru_cache(maxsize=2000)
def _parse_column_lineage(namespace: str, name: str, raw: bytes) -> Decoded[list[ColumnLineage]]:
    lineage, error = decode_leniently(raw, events.ColumnLineage)
    dataset = DatasetName(namespace, name)
    links = [
        ColumnLineage(dataset, column, get_dataset_name(input_field), input_field.field)
        for column, field in (lineage.fields.items() if lineage else ())
        for input_field in field.input_fields
    ]
    return Decoded(links, error)
