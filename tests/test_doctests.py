"""Runs the examples in the docstrings of the source."""

import doctest
import importlib
from pathlib import Path

import pytest

SOURCE_ROOT = Path(__file__).parents[1] / "src"
MODULE_NAMES = [
    ".".join(path.relative_to(SOURCE_ROOT).with_suffix("").parts)
    for path in sorted(SOURCE_ROOT.rglob("*.py"))
    if b">>> " in path.read_bytes()
]


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_docstring_examples_give_the_documented_output(module_name):
    results = doctest.testmod(importlib.import_module(module_name))
    assert results.attempted > 0
    assert results.failed == 0
