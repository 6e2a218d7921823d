import json
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from dagwatch.dag_analysis import scan_files
from dagwatch.dag_analysis.directory import scan_directory

DAGS_DIRECTORY = Path(__file__).parent / "dags"
HEADER = """\
import os
from airflow import DAG
from airflow.decorators import dag, task, task_group
from airflow.models import Variable
from airflow.operators.empty import EmptyOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sensors.external_task import ExternalTaskSensor
from airflow.utils.task_group import TaskGroup
env = os.getenv("ENV", "dev")
"""
TRIGGER_SOURCE = '\nTriggerDagRunOperator(task_id="t", trigger_dag_id=target, dag=DAG("d"))'


def scan_source(source, **other_modules):
    return scan_files(
        {"a.py": HEADER + textwrap.dedent(source)} | {f"{name}.py": text for name, text in other_modules.items()}
    )


def get_link_ids(link):
    return link.kind, link.dag_id, link.task_id, link.other_dag_id, link.other_task_id


def run_scan_command(*args):
    command = [sys.executable, "-c", "from dagwatch.cli import main; main()", "lineage", "scan", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["constants.py", "loops.py", "factories.py", "taskflow.py"])
def test_finds_the_links_that_a_file_is_annotated_with(name):
    expected = [(*line.split(), None)[:5] for line in re.findall(r"# link: (.*)", (DAGS_DIRECTORY / name).read_text())]
    assert [get_link_ids(link) for link in scan_directory(DAGS_DIRECTORY).links if link.file == name] == expected


@pytest.mark.parametrize(
    "source",
    [
        "target = env",
        'target = Variable.get("target", default_var="x")',
        'target = f"load_{env}"',
        'target = "{{ params.target }}"',
        'target = "x" if env == "prod" else "y"',
        'target = env or "x"',
        'target = "x"\nif env:\n target = "y"',
        'try:\n Variable.get("v"); target = "x"\nexcept KeyError:\n target = "y"',
        'def pick():\n if env:\n  return "x"\n return "y"\ntarget = pick()',
        'for target in ["x", "y"]:\n if env == target:\n  break',
        'target = "x"\nfor target in os.listdir():\n pass',
        'c = {"k": "x"}\nc.update(os.environ)\ntarget = c["k"]',
        'c = {}\nif env:\n c["k"] = "y"\ntarget = c.get("k", "x")',
        'c = {"k": "x"}\nc[env] = "y"\ntarget = c["k"]',
        'c = ["x"]\nif env:\n c.append("y")\ntarget = c[-1]',
        'c = ["x"]\nif env:\n c.insert(0, "y")\ntarget = c[0]',
        'def pick(name="x"):\n return name\ntarget = pick(**os.environ)',
        'class C:\n name = "x"\nc = C()\nif env:\n c.name = "y"\ntarget = c.name',
        'match env:\n case "prod":\n  target = "x"\n case _:\n  target = "y"',
        "from elsewhere import target",
    ],
)
def test_value_that_depends_on_the_environment_is_unknown(source):
    assert [get_link_ids(link) for link in scan_source(source + TRIGGER_SOURCE).links] == [
        ("trigger", "d", "t", None, None)
    ]


@pytest.mark.parametrize(
    "source",
    [
        'if env:\n target = "x"\nelse:\n target = "x"',
        'if not env:\n target = "y"\n raise ValueError\nelse:\n target = "x"',
        'c = {"k": "x", "bucket": env}\ntarget = c["k"]',
        'def pick(n):\n return "x" if n == 0 else pick(n - 1)\ntarget = pick(5)',
        'def names():\n yield "y"\n yield "x"\n*_, target = names()',
        'def set_it():\n global target\n target = "x"\nset_it()',
        'queue = ["x", "y"]\nwhile queue:\n target = queue.pop()',
        'match "b":\n case "a":\n  target = "y"\n case "b":\n  target = "x"',
        'def deco(f):\n return lambda: f().lower()\n@deco\ndef pick():\n return "X"\ntarget = pick()',
    ],
)
def test_value_that_is_equal_on_every_path_is_known(source):
    assert [link.other_dag_id for link in scan_source(source + TRIGGER_SOURCE).links] == ["x"]


def test_link_under_an_unknown_condition_is_reported_but_not_flagged():
    [link] = scan_source('target = "x"\nif env:' + TRIGGER_SOURCE.replace("\n", "\n ")).links
    assert (link.other_dag_id, link.is_certain, link.problem) == ("x", False, None)


def test_loop_over_an_unknown_iterable_yields_one_link():
    [link] = scan_source("for target in os.listdir():" + TRIGGER_SOURCE.replace("\n", "\n ")).links
    assert link.other_dag_id is None


def test_missing_modules_make_only_the_dependent_ids_unknown():
    result = scan_source("""
        from company import LateExternalTaskSensor, OtherSensor, make_dag, section
        with make_dag("x"):
            LateExternalTaskSensor(task_id="a", external_dag_id="up", external_task_id="end")
            LateExternalTaskSensor(task_id="remote", external_dag_id="up", http_conn_id="other_airflow")
            OtherSensor(task_id="other", external_dag_id="up")
        with DAG("d"), section("s"):
            TriggerDagRunOperator(task_id="b", trigger_dag_id="down")
    """)
    assert [get_link_ids(link) for link in result.links] == [
        ("sensor", None, "a", "up", "end"),
        ("trigger", "d", None, "down", None),
    ]


def test_local_class_with_an_operators_name_yields_no_link():
    assert scan_source('class TriggerDagRunOperator:\n pass\ntarget = "x"' + TRIGGER_SOURCE).links == []


def test_imported_dag_is_reported_once_by_its_own_file():
    assert [link.file for link in scan_source("import b", b=HEADER + 'target = "x"' + TRIGGER_SOURCE).links] == ["b.py"]


def test_changes_to_a_shared_module_are_isolated_between_files():
    mutating_source = HEADER + 'from shared import NAMES\nNAMES.append("y")'
    result = scan_files(
        {
            "a.py": mutating_source,
            "b.py": HEADER + "from shared import NAMES\ntarget = NAMES[-1]" + TRIGGER_SOURCE,
            "shared.py": 'NAMES = ["x"]',
        }
    )
    assert [link.other_dag_id for link in result.links] == ["x"]


@pytest.mark.parametrize(
    ("statement", "modules", "expected"),
    [
        ("from names import target", ["/opt/dags/names.py", "/opt/dags/team/names.py"], "/opt/dags/names.py"),
        ("from names import target", ["/opt/plugins/names.py"], "/opt/plugins/names.py"),
        ("from names import target", ["/opt/dags/other_team/names.py"], None),
        ("from dags.team.names import target", ["/opt/dags/team/names.py"], "/opt/dags/team/names.py"),
        ("from ..names import target", ["/opt/dags/names.py", "/opt/dags/team/names.py"], "/opt/dags/names.py"),
        ("from lib import names\ntarget = names.target", ["/opt/dags/lib/names.py"], "/opt/dags/lib/names.py"),
    ],
)
def test_import_resolves_to_the_same_module_as_in_airflow(statement, modules, expected):
    files = {"/opt/dags/team/a.py": HEADER + statement + TRIGGER_SOURCE} | {
        path: f"target = {path!r}" for path in modules
    }
    assert [link.other_dag_id for link in scan_files(files).links] == [expected]


UPSTREAM = HEADER + 'with DAG("orders") as d:\n with TaskGroup("g"):\n  EmptyOperator(task_id="load")\n'


def get_link_problem(dag_id, task_id, upstream=UPSTREAM):
    source = f"ExternalTaskSensor(task_id='w', external_dag_id={dag_id!r}, external_task_id={task_id!r}, dag=DAG('d'))"
    return scan_source(source, up=upstream).links[0].problem


def test_link_with_a_missing_target_is_flagged():
    assert get_link_problem("orders", "g.load") is None
    assert get_link_problem("order", None) == "DAG 'order' does not exist; did you mean 'orders'?"
    assert get_link_problem("orders", "load") == "DAG 'orders' has no task 'load'; did you mean 'g.load'?"
    assert get_link_problem("stock", None, UPSTREAM + 'DAG(f"report_{env}")') == "DAG 'stock' does not exist"


@pytest.mark.parametrize(
    "extra_source",
    [
        "DAG(env)",
        'DAG(f"stock_{env}")',
        "import dagfactory\ndagfactory.load_yaml_dags()",
        "def broken(:",
        'from x import make\nmake("stock_eu")',
    ],
)
def test_dag_that_might_exist_is_not_flagged(extra_source):
    assert get_link_problem("stock_eu", None, UPSTREAM + extra_source) is None


@pytest.mark.parametrize(
    "extra_source",
    [
        " EmptyOperator(task_id=env)",
        " from company import add_steps\n add_steps()",
        "from company import add_steps\nadd_steps(d)",
        " @task.branch()\n def end(): pass\n end()",
        " @task\n def other(): pass\n other.override(task_id='end').expand(x=[1])",
        " from astro import sql\n @sql.transform\n def end(): pass\n end()",
    ],
)
def test_task_that_might_exist_is_not_flagged(extra_source):
    assert get_link_problem("orders", "end", UPSTREAM + extra_source) is None


@pytest.mark.parametrize(
    "source",
    [
        "while True:\n pass",
        "def f():\n f(); f()\nf()",
        "for a in range(5000):\n for b in range(5000):\n  pass",
        "for a in range(10**12):\n pass",
        'x = "a" * 10**12 + "%999999999999d" % 1 + f"{1:999999999999}" + "{:{}}".format(1, 999999999999)',
        'x = "ab"\nfor _ in range(99):\n x += x.replace("a", x)',
        "x = [1]\nfor _ in range(99):\n x += x",
        "x = (1,)\nfor _ in range(99):\n x = (x, x)\ny = {x: str(x)}",
        "x = 9\nfor _ in range(99):\n x *= x",
        "x = []\nx.append(x)\nstr(x)",
        "x = " + "(" * 500 + ")" * 500,
        "x = " + "+".join("1" * 100_000),
        "import a",
        "\0",
    ],
    ids=lambda source: source[:30],
)
def test_nonterminating_or_huge_file_does_not_affect_the_others(source):
    result = scan_source(source, b=HEADER + 'target = "x"' + TRIGGER_SOURCE)
    assert [link.file for link in result.links] == ["b.py"]


def test_command_prints_links_without_executing_dag_code(tmp_path):
    (tmp_path / "team").mkdir()
    marker_file = tmp_path / "ran"
    (tmp_path / "team/a.py").write_text(HEADER + f'open({str(marker_file)!r}, "w")\ntarget = "x"' + TRIGGER_SOURCE)
    (tmp_path / "broken.py").write_text("import airflow\ndef (:")
    result = run_scan_command(tmp_path, "--json")
    expected = {"file": "team/a.py", "kind": "trigger", "dag_id": "d", "task_id": "t", "other_dag_id": "x"}
    assert json.loads(result.stdout).items() >= (expected | {"other_task_id": None}).items()
    assert "broken.py: skipped, syntax error on line 2" in result.stderr
    assert result.returncode == 0
    assert not marker_file.exists()


def test_strict_command_fails_on_a_link_with_a_missing_target(tmp_path):
    (tmp_path / "a.py").write_text(HEADER + 'target = "x"' + TRIGGER_SOURCE)
    result = run_scan_command(tmp_path, "--strict")
    assert result.returncode == 1
    assert "a.py:11: DAG 'x' does not exist" in result.stderr


def test_files_with_a_bom_and_crlf_yield_the_same_result(tmp_path):
    shutil.copytree(DAGS_DIRECTORY, tmp_path / "dags")
    for path in tmp_path.rglob("*.py"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert scan_directory(tmp_path / "dags") == scan_directory(DAGS_DIRECTORY)


@pytest.mark.parametrize("rule", ["old", "old/", "**/old/*", r".*d/a\.py  # retired"])
def test_files_that_airflow_ignores_yield_no_link(tmp_path, rule):
    (tmp_path / "old").mkdir()
    for name in ("old/a.py", "b.py"):
        (tmp_path / name).write_text(HEADER + 'target = "x"' + TRIGGER_SOURCE)
    (tmp_path / ".airflowignore").write_text(rule)
    assert [link.file for link in scan_directory(tmp_path).links] == ["b.py"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_a_file_that_python_cannot_decode_is_skipped(tmp_path, encoding):
    (tmp_path / "a.py").write_text(HEADER + 'target = "größe"' + TRIGGER_SOURCE, encoding=encoding)
    assert "Save it as UTF-8" in scan_directory(tmp_path).skipped["a.py"]


def test_a_declared_encoding_and_a_byte_order_mark_in_reported_source_are_accepted(tmp_path):
    source = HEADER + 'target = "größe"' + TRIGGER_SOURCE
    (tmp_path / "a.py").write_text(f"# coding: latin-1\n{source}", encoding="latin-1")
    for result in (scan_directory(tmp_path), scan_files({"a.py": f"\ufeff{source}"})):
        assert [link.other_dag_id for link in result.links] == ["größe"]
