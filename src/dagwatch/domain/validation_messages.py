"""Rewords pydantic's validation errors for users."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dagwatch.domain.errors import DagwatchError

# By pydantic's error type, or else by its first word. The placeholders are keys of the error's context.
_MESSAGE_TEMPLATES = {
    "missing": "Enter a value.",
    "string_too_short": "Enter at least {min_length} characters.",
    "string_too_long": "Enter at most {max_length} characters.",
    "too_short": "Enter at least {min_length} values.",
    "too_long": "Enter at most {max_length} values.",
    "greater_than": "Enter a number above {gt}.",
    "greater_than_equal": "Enter {ge} or more.",
    "less_than": "Enter a number below {lt}.",
    "less_than_equal": "Enter {le} or less.",
    "literal_error": "Enter one of {expected}.",
    "enum": "Enter one of {expected}.",
    "finite_number": "Enter a number.",
    "timezone_aware": "Enter a time with a UTC offset.",
    "int": "Enter a whole number.",
    "float": "Enter a number.",
    "bool": "Enter true or false.",
    "string": "Enter text.",
    "list": "Enter a list.",
    "date": "Enter a valid date, with a four-digit year.",
    "datetime": "Enter a valid date and time, with a four-digit year.",
}


class InputError(NamedTuple):
    # The dotted path of the input, such as match.dags.0. None if the error is not about one input.
    field: str | None
    message: str


def get_validation_message(error_details: Mapping[str, Any]) -> str:
    """Return the message of a pydantic error for the CLI and scripts. It may name other fields."""
    if error_details.get("type") == "string_pattern_mismatch":
        is_printable = str(error_details["input"]).isprintable()
        return "The format is not valid." if is_printable else "Remove the control characters, such as tabs."
    return str(error_details["msg"]).removeprefix("Value error, ")


def describe_input_error(error_details: Mapping[str, Any]) -> InputError:
    """Return the field of a request's validation error, and a sentence that a form can show beside it."""
    # The first part is the location in the request, such as "body". For invalid JSON, the second is an offset.
    path = [] if error_details.get("type") == "json_invalid" else list(error_details["loc"][1:])
    if isinstance(cause := error_details.get("ctx", {}).get("error"), DagwatchError):
        path += filter(None, [cause.field])
        message = cause.message
    else:
        message = _build_sentence(error_details)
    if path and isinstance(path[-1], int):
        message = f"Value {path[-1] + 1}: {message}"
    return InputError(".".join(str(part) for part in path if part != "[key]")[:200] or None, message)


def _build_sentence(error_details: Mapping[str, Any]) -> str:
    error_type, context = error_details.get("type", ""), error_details.get("ctx", {})
    if context.get("min_length") == 1:
        error_type = "missing"
    # The length of a SecretStr is checked like that of a list.
    elif error_type == "too_long" and context["field_type"] == "Value":
        error_type = "string_too_long"
    template = _MESSAGE_TEMPLATES.get(error_type) or _MESSAGE_TEMPLATES.get(error_type.partition("_")[0])
    if template and error_type != "string_pattern_mismatch":
        return template.format_map(
            {name: f"{value:,.15g}" if isinstance(value, int | float) else value for name, value in context.items()}
        )
    message = get_validation_message(error_details)
    return f"{message[:1].upper()}{message[1:].removesuffix('.')}."
