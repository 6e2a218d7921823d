"""Builds requests for any operation of an OpenAPI schema, from candidate values for its parameter and field names."""

from itertools import product

TYPE_DEFAULTS = {"string": "text", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def resolve_schema(schema, document):
    """Follow a reference, and take the first alternative of a union."""
    if "$ref" in schema:
        return resolve_schema(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
    return resolve_schema(schema["anyOf"][0], document) if "anyOf" in schema else schema


def build_value(name, schema, values, document):
    schema = resolve_schema(schema, document)
    if "properties" in schema:
        return {
            field: build_value(field, field_schema, values, document)
            for field, field_schema in schema["properties"].items()
            if field in values or field in schema.get("required", ())
        }
    if "enum" in schema:
        return schema["enum"][0]
    if name not in values:
        return TYPE_DEFAULTS[schema.get("type", "object")]
    return [values[name]] if schema.get("type") == "array" else values[name]


def iter_requests(document, value_sets):
    """Yield (operation, request) once for each distinct request that a value set gives an operation."""
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            requests = []
            for values in value_sets:
                parameters = {
                    parameter["name"]: build_value(parameter["name"], parameter["schema"], values, document)
                    for parameter in operation.get("parameters", ())
                    if parameter["name"] in values or parameter.get("required")
                }
                query = {name: value for name, value in parameters.items() if f"{{{name}}}" not in path}
                request = {"method": method, "url": path.format(**parameters), "params": query}
                if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                    request["json"] = build_value("", body["schema"], values, document)
                if request not in requests:
                    requests.append(request)
            yield from product([f"{method.upper()} {path}"], requests)
