"""catalog/watermarks.py is the only module that decides by ingestion method."""

import ast
from pathlib import Path
from typing import get_args

import dagwatch
from dagwatch.domain.facts import IngestionMethod

PACKAGE_DIRECTORY = Path(dagwatch.__file__).parent
METHODS = set(get_args(IngestionMethod))
# "openlineage" and "odd" also name the origins of lineage edges.
ORIGIN_NAMES = {"openlineage", "odd"}


def find_modules(predicate):
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if "migrations" not in path.parts]
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in paths
        if any(map(predicate, ast.walk(ast.parse(path.read_bytes()))))
    }


def names_method(node):
    return isinstance(node, ast.Constant) and node.value in METHODS


def test_only_the_watermark_module_reads_the_state_of_ingestion_methods():
    modules = find_modules(lambda node: isinstance(node, ast.alias) and node.name == "ingestion_methods")
    # source_state.py writes the table, and prometheus.py exports its rows unchanged.
    assert modules == {"catalog/watermarks.py", "catalog/source_state.py", "prometheus.py"}


def test_packages_downstream_of_ingestion_name_no_method():
    modules = find_modules(lambda node: names_method(node) and node.value not in ORIGIN_NAMES)
    packages = ("alerts/", "catalog/", "deadlines/", "health/", "lineage/", "query_history/")
    assert {module for module in modules if module.startswith(packages)} == {"catalog/watermarks.py"}


def test_only_the_watermark_module_compares_with_a_method():
    modules = find_modules(
        lambda node: (
            isinstance(node, ast.Compare | ast.Match)
            and "method" in ast.unparse(node.left if isinstance(node, ast.Compare) else node.subject)
            and any(map(names_method, ast.walk(node)))
        )
    )
    # Each pulling method has a cursor of its own, which says nothing about completeness.
    assert modules - {"ingestion/pull/cursors.py"} == {"catalog/watermarks.py"}
