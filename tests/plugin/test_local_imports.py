"""The static search for the local modules of a DAG file."""

import pytest
from dagwatch_airflow.agent import local_imports
from dagwatch_airflow.agent.providers import list_providers


@pytest.fixture
def find_modules(tmp_path):
    """Returns a function that writes files under one root, and scans the first of them."""
    root, scanner = tmp_path / "dags", local_imports.ImportScanner()

    def find_modules(text_by_path):
        for path, text in text_by_path.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        scanner.start_scan()
        paths, is_complete = scanner.find_modules(str(root / next(iter(text_by_path))), str(root))
        return [path.removeprefix(f"{root}/") for path in paths], is_complete

    return find_modules


def test_absolute_relative_nested_and_sibling_imports_are_followed(find_modules):
    files = {
        "team/etl.py": "import os, sibling\nfrom lib.db import connect\ndef load():\n    from namespace import late",
        "team/sibling.py": "raise SystemExit",
        "lib/__init__.py": "",
        "lib/db.py": "from . import settings\nfrom .sql.base import *",
        "lib/settings.py": "import lib.db",
        "lib/sql/base.py": "from ..names import TABLE",
        "lib/names.py": "",
        "namespace/late.py": "",
    }
    assert find_modules(files | {"lib/unused.py": ""}) == (sorted(files.keys() - {"team/etl.py"}), True)


def test_a_file_with_a_syntax_error_keeps_its_imports_and_an_edit_is_detected(find_modules):
    files = {"etl.py": "from lib import (\n    a,\n    b,\n)\ndef load(:\n    import c  # late", "c.py": ""}
    assert find_modules(files | {"lib/a.py": "", "lib/b.py": ""}) == (["c.py", "lib/a.py", "lib/b.py"], True)
    assert find_modules({"etl.py": "import c"}) == (["c.py"], True)


def test_files_outside_the_root_are_not_read(find_modules, tmp_path):
    (tmp_path / "outside.py").write_text("")
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/linked.py").symlink_to(tmp_path / "outside.py")
    assert find_modules({"etl.py": "import linked\nfrom .. import outside"}) == ([], True)


def test_a_limit_makes_the_list_incomplete(find_modules, monkeypatch):
    assert find_modules({"etl.py": "import big", "big.py": "#" * (local_imports.MAX_FILE_BYTES + 1)}) == ([], False)
    monkeypatch.setattr(local_imports, "MAX_MODULES_PER_DAG_FILE", 2)
    files = {"etl.py": "import a, b, c", "a.py": "", "b.py": "", "c.py": ""}
    assert find_modules(files) == (["a.py", "b.py"], False)


def test_providers_are_listed_from_the_import_path(tmp_path, monkeypatch):
    for name in (
        "apache_airflow_providers_common_sql-1.2.0rc1.dist-info",
        "apache_airflow-3.1.0.dist-info",
        "cosmos-2.dist-info",
    ):
        (tmp_path / name).mkdir()
    (tmp_path / "cosmos-2.dist-info/entry_points.txt").write_text("[apache_airflow_provider]")
    monkeypatch.setattr("sys.path", [str(tmp_path / "missing"), str(tmp_path)])
    assert list_providers() == [
        {"name": "apache-airflow-providers-common-sql", "version": "1.2.0rc1"},
        {"name": "cosmos", "version": "2"},
    ]
