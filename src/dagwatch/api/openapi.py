"""Prints the OpenAPI schema, from which the UI's types are generated."""

import json

from dagwatch.api.app import create_api

if __name__ == "__main__":
    print(json.dumps(create_api().openapi()))
