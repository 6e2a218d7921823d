"""Finds cross-DAG dependencies by static analysis of DAG files. No DAG code is ever executed.

An abstract interpreter evaluates each file's syntax tree, using `UNKNOWN` for values that depend on the environment.
Its layers are `interpreter_state`, `objects`, `expressions` and `statements`. `builtin_methods`, `stdlib_stubs` and
`airflow_stubs` model built-in types and imported libraries.
"""

from dagwatch.dag_analysis.scanner import ScanResult, SourceLink, scan_files

__all__ = ["ScanResult", "SourceLink", "scan_files"]
