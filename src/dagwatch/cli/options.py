"""Option types and validation shared by all commands."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from cyclopts import Parameter
lazy from pydantic import BaseModel, ValidationError

from dagwatch.domain.errors import DagwatchError
from dagwatch.domain.validation_messages import get_validation_message

Flag = Annotated[bool, Parameter(negative=())]
DateOrderOption = Annotated[Literal["day-first", "month-first"] | None, Parameter(name="--dates")]


def validate_options[Model: BaseModel](model: type[Model], fields: Mapping[str, Any]) -> Model:
    """Validate `fields` against `model`. The error names the invalid field by its command-line option."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        option = "".join(f"--{str(name).removesuffix('_s').replace('_', '-')}: " for name in first_error["loc"][:1])
        raise DagwatchError(f"{option}{get_validation_message(first_error).rstrip('.')}.") from None
