"""Describes the external interfaces without internal names, so that two releases can be compared."""

from prometheus_client.parser import text_string_to_metric_families

from dagwatch.cli import app, load_commands


def describe_routes(openapi):
    """Maps "METHOD path" to its parameters and JSON fields, and to those of them that a request must have."""

    def iterate_fields(schema, path, references=(), is_required=False):
        if reference := schema.get("$ref"):
            if reference not in references:
                component = openapi["components"]["schemas"][reference.rpartition("/")[2]]
                yield from iterate_fields(component, path, (*references, reference), is_required)
            return
        yield path, is_required
        for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
            yield f"{path}={value}", False
        for variant in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
            yield from iterate_fields(variant, path, references)
        for name, child in schema.get("properties", {}).items():
            yield from iterate_fields(child, f"{path}.{name}", references, name in schema.get("required", ()))
        for keyword, suffix in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(child := schema.get(keyword), dict):
                yield from iterate_fields(child, path + suffix, references)

    def iterate_body(message, path):
        for content in message.get("content", {}).values():
            yield from iterate_fields(content.get("schema", {}), path)

    def describe_operation(operation):
        inputs = list(iterate_body(operation.get("requestBody", {}), "request"))
        for parameter in operation.get("parameters", ()):
            path = f"{parameter['in']}:{parameter['name']}"
            inputs += iterate_fields(parameter["schema"], path, is_required=parameter.get("required", False))
        fields = {path for path, _ in inputs}
        for status, response in operation["responses"].items():
            fields |= {status, *(path for path, _ in iterate_body(response, status))}
        return {"fields": sorted(fields), "required": sorted({path for path, is_required in inputs if is_required})}

    return {
        f"{method.upper()} {path}": describe_operation(operation)
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    }


def describe_commands():
    """Maps each command to its flags, and to the indexes of its positional arguments."""

    def iterate_commands(command, path):
        names = set()
        if command.default_command:
            for argument in command.assemble_argument_collection():
                names |= {name for name in argument.names if name.startswith("-")}
                if argument.index is not None:
                    names.add(f"positional {argument.index}")
        yield path, sorted(names)
        for name in command:
            if not name.startswith("-"):
                yield from iterate_commands(command[name], f"{path} {name}")

    load_commands()
    return dict(iterate_commands(app, "dagwatch"))


def describe_metrics(exposition):
    """Maps each of Dagwatch's own Prometheus metrics to its label names."""
    return {
        family.name: sorted({label for sample in family.samples for label in sample.labels})
        for family in text_string_to_metric_families(exposition)
        if family.name.startswith("dagwatch_")
    }
