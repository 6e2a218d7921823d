"""Patterns of cross-DAG dependencies found in public production repositories."""

import textwrap

import pytest

from dagwatch.dag_analysis import scan_files
from dagwatch.dag_analysis.directory import scan_directory

HEADER = """\
import os, sys, re, json
from airflow import DAG, models
from airflow.decorators import dag, task, task_group
from airflow.models import BaseOperator, Variable
from airflow.operators.empty import EmptyOperator
from airflow.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor
from airflow.utils.task_group import TaskGroup
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
env = os.getenv("ENV")
def trigger(target, task_id="t", **kwargs):
    return TriggerDagRunOperator(task_id=task_id, trigger_dag_id=target, **kwargs)
"""


def scan_links(source, path="/repo/dags/a.py", **other_files):
    files = {path: source, **other_files}
    result = scan_files({name: HEADER + textwrap.dedent(text) for name, text in files.items()})
    assert result.skipped == {}
    ids = [(link.dag_id, link.task_id, link.other_dag_id) for link in result.links]
    return " ".join("/".join(part or "?" for part in link_ids) for link_ids in ids)


@pytest.mark.parametrize(
    "source",
    [
        '[target] = {"x", "y"} - {"y"}',
        '[target] = set(["x", "y"]).difference(["y"])',
        '[target] = {"x", "y"} & {"x"}',
        '[target] = {"x"} | {"x"}',
        '[target] = ["yx"[i] for i, _ in enumerate(["a"], 1)]',
        '[target] = map(str.lower, ["X"])',
        '[target] = sum([[], ["x"]], [])',
        "class C:\n def x(self): pass\ntarget = C().x.__name__",
        's = set()\ns.update(["x"])\ns.add("x")\n[target] = s',
        'target = re.sub(r"[^a-z]", "", "x-1")',
        'target = re.compile(r"_v[0-9]+$").sub("", "x_v2")',
        'target = next(name for name in ["y", "x"] if name < "y")',
        'from functools import reduce\ntarget = reduce(lambda text, cut: text.replace(cut, ""), "ab", "axb")',
        'target = os.path.join("y", "x").split(os.sep)[-1]',
        'c = [{"id": "y", "on": env}, {"id": "x"}]\nc.sort(key=lambda each: each["id"])\ntarget = c[0]["id"]',
        'c = [env, "x"]\nc.reverse()\ntarget = c[0]',
        'try:\n target = "x"\nexcept* KeyError:\n raise',
        'target = json.loads(\'{"k": "x"}\')["k"]',
        'from collections import defaultdict\nd = defaultdict(list)\nd["k"].append("x")\n[target] = d["k"]',
        'target = list(dict.fromkeys(["x"]))[0]',
        'class E(StrEnum):\n X = auto()\ntarget = f"{E.X}"',
        'class E(Enum):\n A = "x"\ntarget = E("x").value',
        'class E(str, Enum):\n A = "X"\ntarget = E.A.lower()',
        'class E(str, Enum):\n A = "x"\ntarget = "x" if E.A == "x" else "y"',
        'class E(Enum):\n A = "x"\n def __str__(self): return self.value\ntarget = f"{E.A}"',
        'class E(StrEnum):\n A = "x"\ntarget = "{}".format(E.A)',
        "@dataclass\nclass C:\n id: str = field(init=False)\n kind: str\n"
        " def __post_init__(self): self.id = self.kind\n"
        'target = C("x").id',
        '@dataclass\nclass C:\n id: str\ntarget = replace(C("y"), id="x").id',
        'class C: pass\ntarget = getattr(C(), "id", "x")',
        'class C: id = "x"\ntarget = C.id if hasattr(C, "id") else "y"',
        'class C:\n def __init__(self, **kwargs): self.__dict__.update(kwargs)\ntarget = C(id="x").id',
        "class X: pass\ntarget = type(X()).__name__.lower()",
        '@dataclass\nclass C:\n id: str\ntarget = "{c.id}".format(c=C("x"))',
        'target = "%(id)s" % {"id": "x", "bucket": env}',
        'target = "x"\ntry:\n Variable.get("v")\nexcept KeyError:\n pass',
        'from typing import TYPE_CHECKING\ntarget = "x"\nif TYPE_CHECKING:\n target = "y"',
        'c = [{"id": "x", "on": env}]\nc.insert(0, {"id": "y"})\ntarget = c.pop()["id"]',
        'target = [*ids for ids in (["a", "b"], ["x"])][2]',
        'c = {"id": "x"}\nc |= {"other": env}\ntarget = c["id"]',
        'from types import MappingProxyType\ntarget = MappingProxyType({"k": "x"})["k"]',
    ],
)
def test_target_dag_id_is_resolved(source):
    assert scan_links(source + '\ntrigger(target, dag=DAG("d"))') == "d/t/x"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('with models.DAG(os.path.basename(__file__).replace(".py", "")):\n trigger("x")', "a/t/x"),
        ('from pathlib import Path\nwith DAG(Path(__file__).with_suffix("").name):\n trigger("x")', "a/t/x"),
        ('with DAG("d") as d:\n trigger(d.dag_id)', "d/t/d"),
        ('with DAG("d"):\n with TaskGroup("g") as g:\n  trigger("x", g.group_id)', "d/g.g/x"),
        ('with DAG("d"):\n g = TaskGroup("g")\n trigger("x", task_group=g)', "d/g.t/x"),
        ('with DAG("d"):\n with TaskGroup("g"):\n  trigger("x", task_group=None)', "d/g.t/x"),
        ('d = DAG("d")\nwith TaskGroup("g", dag=d):\n trigger("x", dag=d)', "d/g.t/x"),
        ('with DAG("d"):\n @task_group\n def g(x): trigger(x)\n g("x"); g("y")', "d/g.t/x d/g__1.t/y"),
        ('with DAG("d"):\n @task_group\n def g(x): trigger(x)\n g.expand(x=["x"])', "d/g.t/?"),
        (
            'class D(DAG):\n def __init__(self, n):\n  super().__init__(dag_id=n)\n  trigger("x", dag=self)\nD("d")',
            "d/t/x",
        ),
        (
            'class G(TaskGroup):\n def __init__(self):\n  super().__init__("g")\n  with self: trigger("x")\n'
            'with DAG("d"): G()',
            "d/g.t/x",
        ),
        (
            'class B:\n def __enter__(self):\n  self.dag = DAG("d")\n  self.dag.__enter__()\n'
            '  return self\nwith B():\n trigger("x")',
            "d/t/x",
        ),
        (
            "from contextlib import contextmanager\n@contextmanager\ndef make(n):\n with DAG(n) as d:\n  yield d\n"
            'with make("d"):\n trigger("x")',
            "d/t/x",
        ),
        (
            "from contextlib import contextmanager\n@contextmanager\ndef make(n):\n"
            ' with DAG(n) as d, TaskGroup("g"):\n  yield\n'
            'with make("d"):\n trigger("x")',
            "d/g.t/x",
        ),
        ('from contextlib import nullcontext\nwith DAG("d"), nullcontext():\n trigger("x")', "d/t/x"),
        ('with DAG("d"):\n with EmptyOperator(task_id="e").as_teardown():\n  trigger("x")', "d/t/x"),
        (
            "from airflow.utils.decorators import apply_defaults\nclass T(TriggerDagRunOperator):\n @apply_defaults\n"
            ' def __init__(self, *a, **k): super(T, self).__init__(*a, trigger_dag_id="x", **k)\n'
            'T(task_id="t", dag=DAG("d"))',
            "d/t/x",
        ),
        ('class T(TriggerDagRunOperator):\n def __init__(self, **k): pass\nwith DAG("d"): T(task_id="t")', ""),
        ('t = trigger("x")\nt.dag = DAG("d")', "d/t/x"),
        ('c = {"id": "x", "n": 1} if env else {"id": "x", "n": 2}\ntrigger(c["id"], dag=DAG("d"))', "d/t/x"),
        ('ids = iter(["x", "y"])\nwith DAG("d"): trigger(next(ids), next(ids))', "d/y/x"),
        ('with DAG("d"): trigger(re.sub("(a+)+$", "", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!"))', "d/t/?"),
        ('d = DAG("d")\nd.__enter__()\ntrigger("x")\nd.__exit__()\ntrigger("y")', "d/t/x"),
        ('from vendor.kit.names import X\ntrigger(X, dag=DAG("d"))', "d/t/?"),
        ('d = DAG("d")\nd >> trigger("x")', "d/t/x"),
        (
            'd = DAG("d")\nfor x in ["x", "y"]:\n if not d.has_task("t" + x):\n  trigger(x, "t" + x, dag=d)',
            "d/tx/x d/ty/y",
        ),
        ('seen = {}\nwith DAG("d"):\n for x in ["x", "x"]:\n  if x not in seen:\n   seen[x] = trigger(x)', "d/t/x"),
        ('import airflow\nwith airflow.DAG("d", **Variable.get("v")):\n trigger("x", "t", **json.load(env))', "d/t/x"),
        (
            'def make(n):\n @dag(dag_id=n, **Variable.get("v"))\n def inner(): trigger("x")\n'
            ' return inner()\nmake("d")',
            "d/t/x",
        ),
        ('@dag\ndef d(): trigger("x")', ""),
        ('with DAG("d"):\n EmptyOperator(task_id="e", on_success_callback=lambda c: trigger("x").execute(c))', ""),
        ('with DAG("d"):\n if False: trigger("x")\n for x in (): trigger(x)', ""),
        ('with DAG("d"):\n for x in json.load(open("f")): trigger(x["id"], x["id"])', "d/?/?"),
        (
            'with DAG("d"):\n for x in ["x", "y"]:\n  try:\n   trigger(x, x)\n  except Exception:\n   continue',
            "d/x/x d/y/y",
        ),
        ('with DAG("d"):\n for x in (["x"] if env else ["x", "y"]): trigger(x, x)', "d/x/x d/y/y"),
        ('with DAG("d"):\n trigger("{{ params.to }}", params={"to": "x"})', "d/t/?"),
        ('if env:\n d = DAG("d", schedule=None)\nelse:\n d = DAG("d")\ntrigger("x", dag=d)', "d/t/x"),
        ('def main():\n with DAG("d"): trigger("x")\nif __name__ != "__main__":\n main()', "d/t/x"),
        ('with DAG("d"):\n TriggerDagRunOperator.partial(task_id="t", trigger_dag_id="x").expand(conf=env)', "d/t/x"),
        ('with DAG("d"):\n TriggerDagRunOperator.partial(task_id="t", trigger_dag_id="x").expand_kwargs(env)', "d/t/x"),
        ('import importlib\nimportlib.import_module("kit.names").trigger("x", dag=DAG("d"))', "d/t/x"),
    ],
)
def test_link_has_its_dag_and_task(source, expected):
    assert scan_links(source, **{"/repo/dags/kit/names.py": ""}) == expected


@pytest.mark.parametrize(
    ("statement", "module"),
    [
        ("from company.airflow.kit.names import X", "/repo/kit/names.py"),
        ("from dags.names import X", "/repo/names.py"),
        ("from kit.names import X", "/repo/lib/python/kit/names.py"),
        ("from kit import names\nX = names.X", "/repo/lib/python/kit/names.py"),
        ("from names import X", "/repo/dags/names.py"),
        ("from airflow.dags.kit.names import X", "/repo/airflow/dags/kit/names.py"),
        ("import kit.names\nX = kit.names.X", "/repo/plugins/kit/names.py"),
    ],
)
def test_import_root_can_be_above_or_below_the_directory(statement, module):
    assert scan_links(statement + '\ntrigger(X, dag=DAG("d"))', **{module: 'X = "x"'}) == "d/t/x"


def test_dags_directory_imports_from_sibling_directories(tmp_path):
    for name, text in (("dags/a.py", "from include.names import X"), ("include/names.py", 'X = "x"')):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(f'{HEADER}{text}\ntrigger(X, dag=DAG("d"))')
    assert [(link.file, link.other_dag_id) for link in scan_directory(tmp_path / "dags").links] == [("a.py", "x")]


def test_airflowignore_supports_negation(tmp_path):
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text(HEADER + 'trigger("x", dag=DAG("d"))')
    (tmp_path / ".airflowignore").write_text("*.py\n!b.py")
    assert [link.file for link in scan_directory(tmp_path).links] == ["b.py"]


@pytest.mark.parametrize(
    "condition",
    [
        '__name__ in ("__main__",)',
        '__name__ in {"__main__"}',
        '"__main__" == __name__',
        '__name__ == "__main__" and env',
        'not __name__ != "__main__"',
        "is_script",
    ],
)
def test_code_under_a_main_guard_yields_no_link(condition):
    source = f'is_script = __name__ == "__main__"\nwith DAG("d"):\n if {condition}: trigger("y")\n else: trigger("x")'
    assert scan_links(source) == "d/t/x"


SUBCLASSES = """
class Start(TriggerDagRunOperator):
    def __init__(self, *, to="fallback", **kwargs):
        super().__init__(trigger_dag_id=to, **kwargs)
class Restart(Start):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
class Plain:
    def __init__(self, to="fallback"):
        self.to = to
"""


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ('with DAG("d", default_args={"to": "x"}): Start(task_id="t")', "x"),
        ('with DAG("d", default_args={"to": "x"}): Restart(task_id="t")', "x"),
        ('with DAG("d", default_args={"to": "y"}): Start(task_id="t", to="x")', "x"),
        ('with DAG("d", default_args={"to": "y"}): Start(task_id="t", default_args={"to": "x"})', "x"),
        ('with DAG("d", default_args={"to": env}): Start(task_id="t")', "?"),
        ('with DAG("d", default_args={"to": "x"}): trigger(Plain().to)', "fallback"),
        ('with DAG("d", default_args={"task_id": "t", "trigger_dag_id": "x"}): TriggerDagRunOperator()', "x"),
        ('args = {"to": "x"}\nd = DAG("d", default_args=args)\nargs["to"] = "y"\nStart(task_id="t", dag=d)', "x"),
        (
            'with DAG("d", default_args={"to": "y"}), TaskGroup("g", False, default_args={"to": "x"}):\n'
            ' with TaskGroup("h", False): Start(task_id="t")',
            "x",
        ),
    ],
)
def test_default_args_fill_the_parameters_of_operators(source, target):
    assert scan_links(SUBCLASSES + source) == f"d/t/{target}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "from functools import wraps\ndef logged(f):\n @wraps(f)\n def wrapper(): return f()\n return wrapper\n"
            '@dag\n@logged\ndef d(): trigger("x")\nd()',
            "d/t/x",
        ),
        ('def body(): trigger("x")\nbody.__name__ = "d"\ndag(body)()', "d/t/x"),
        ('def body(): trigger("x")\nbody.__name__ = env\ndag(body)()', "?/t/x"),
        ('@dag\ndef d(to="x"): trigger(to)\nd()', "d/t/?"),
    ],
)
def test_decorated_dag_has_the_name_and_arguments_that_airflow_gives_it(source, expected):
    assert scan_links(source) == expected


def test_mutually_recursive_helpers_do_not_exhaust_the_step_budget():
    calls = "".join(f" if env == 'by{i}': setting{i}()\n" for i in range(4))
    helpers = "".join(f"def setting{i}():\n{calls}" for i in range(4))
    assert scan_links(helpers + 'setting0()\ntrigger("x", dag=DAG("d"))') == "d/t/x"


def test_interpreter_error_keeps_the_files_earlier_links_and_those_of_other_files():
    source = HEADER + 'first = trigger("x", dag=DAG("d"))\n'
    result = scan_files(
        {"a.py": source + 'second = trigger("y")\ndel second.__dict__["dag"]\nfirst >> second', "b.py": source}
    )
    assert [link.file for link in result.links] == ["a.py", "b.py"]
    assert list(result.skipped) == ["a.py"]


@pytest.mark.parametrize(("attribute", "is_flagged"), [("trigger_dag_id", False), ("conf", True)])
def test_placeholder_that_a_subclass_replaces_at_run_time_is_not_flagged(attribute, is_flagged):
    source = (
        f"class Pick(TriggerDagRunOperator):\n def execute(self, context): self.{attribute} = context\n"
        'Pick(task_id="t", trigger_dag_id="later", dag=DAG("d"))'
    )
    [link] = scan_files({"a.py": HEADER + source}).links
    assert (link.is_certain, bool(link.problem)) == (is_flagged, is_flagged)


def test_import_is_resolved_when_files_share_only_the_filesystem_root():
    source = 'from company.kit.names import X\ntrigger(X, dag=DAG("d"))'
    assert scan_links(source, "/dags/a.py", **{"/kit/names.py": 'X = "x"'}) == "d/t/x"
