"""Applies the types and limits of the fact schema to facts built from Airflow's responses."""

from collections.abc import Callable, Iterable

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import asdict

from dagwatch.connectors.airflow.client import AirflowError
from dagwatch.domain.facts import AirflowFact
from dagwatch.domain.masking import mask_head


def build_format_error(error: Exception) -> AirflowError:
    return AirflowError(f"Airflow's response has an unexpected format ({mask_head(repr(error), 200)}).")


def filter_valid_facts(facts: Iterable[AirflowFact], on_error: Callable[[AirflowError], None]) -> list[AirflowFact]:
    """Returns the valid `facts`, and calls `on_error` for each of the others."""
    valid_facts = []
    for fact in facts:
        try:
            _validate_fields(fact)
        except msgspec.ValidationError as error:
            on_error(build_format_error(error))
        else:
            valid_facts.append(fact)
    return valid_facts


def _validate_fields(struct: Struct) -> None:
    """A struct's constructor checks nothing, and `msgspec.convert` does not look inside a nested struct."""
    fields = {name: value for name, value in asdict(struct).items() if value is not UNSET}
    msgspec.convert(fields, type(struct))
    for value in fields.values():
        if isinstance(value, list):
            for item in value:
                if isinstance(item, Struct):
                    _validate_fields(item)
