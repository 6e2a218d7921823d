from datetime import UTC, datetime
from typing import get_args

import msgspec
import pytest
from msgspec import inspect

from dagwatch.domain.dataset_names import parse_declared_dataset
from dagwatch.domain.facts import Task
from dagwatch.domain.lineage_facts import AnyFact, RunReport
from dagwatch.domain.masking import mask_fact, mask_json
from dagwatch.domain.masking.structures import ID_FIELDS
from dagwatch.domain.sql.redaction import remove_literals
from tests.domain.masking.samples import SECRET

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def build_value(info, text):
    """Builds a value of the type `info`, with `text` in every string except the ids."""
    match info:
        case inspect.StrType() | inspect.AnyType():
            return text
        case inspect.UnionType():
            return build_value(info.types[0], text)
        case inspect.ListType():
            return [build_value(item, text) for item in getattr(info.item_type, "types", [info.item_type])]
        case inspect.DictType():
            return {text: text}
        case inspect.StructType() | inspect.NamedTupleType():
            return info.cls(
                **{
                    field.name: build_value(field.type, "id" if field.name in ID_FIELDS else text)
                    for field in info.fields
                }
            )
    return NOW if isinstance(info, inspect.DateTimeType) else None


@pytest.mark.parametrize("fact_type", get_args(AnyFact))
def test_every_text_of_a_fact_is_masked(fact_type):
    fact = mask_fact(build_value(inspect.type_info(fact_type), f'SET password = "{SECRET}"'))
    assert SECRET.encode() not in msgspec.json.encode(fact)
    assert mask_fact(fact) == fact


def test_ids_that_resemble_secrets_are_unchanged():
    report = RunReport(observed_at=NOW, uuid="u", run_id="token=abcdef", task_states={"password": "failed"})
    assert mask_fact(report) == report


def test_dataset_keeps_its_identity_when_its_password_changes():
    outlets = [f"postgres://etl:{password}@db/shop/public/orders" for password in ("a/b", SECRET * 2)]
    outlets += [f"s3://lake/token={SECRET}/{table}" for table in ("orders", "users")]
    task = mask_fact(Task(observed_at=NOW, dag_id="d", task_id="t", outlets=outlets))
    names = [parse_declared_dataset(outlet).name for outlet in task.outlets]
    assert names == ["shop.public.orders", "shop.public.orders", "token=***/orders", "token=***/users"]


@pytest.mark.parametrize(
    ("conf", "expected"),
    [
        ({"db": {"DB_PASS": "abc", "password": 1234}}, {"db": {"DB_PASS": "***", "password": "***"}}),
        ({"credentials": {"etl": "abc"}}, {"credentials": "***"}),
        ([{"name": "API_TOKEN", "value": "abc"}], [{"name": "API_TOKEN", "value": "***"}]),
        (["dump", "--password", 1234, "--all", 1], ["dump", "--password", "***", "--all", 1]),
        (["mysql", "-pabc", 'a "b"'], ["mysql", "-p***", 'a "b"']),
        ([["password", "hunter2"]], [["password", "***"]]),
        ({"redis://:abc@cache": 1}, {"redis://:***@cache": 1}),
        ({"max_tokens": 100, "key": "raw/orders.csv", "token": None, "columns": ["password", "email"]}, None),
    ],
)
def test_json_is_masked_by_its_structure(conf, expected):
    assert mask_json(conf) == (expected or conf)


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("spark", "SET fs.s3a.secret.key=abc/def", "SET fs.s3a.secret.key=?"),
        ("hive", "SELECT a FROM t; set hivevar:db_pass=abc", "SELECT a FROM t; set hivevar:db_pass=?"),
        ("duckdb", 'SET s3_secret_access_key = "abc"', 'SET s3_secret_access_key = "?"'),
        ("postgres", "SET app.api_token TO abc123def", "SET app.api_token TO ?"),
        ("postgres", 'ALTER ROLE etl PASSWORD "abc"', 'ALTER ROLE etl PASSWORD "?"'),
        ("spark", "SELECT * FROM jdbc.`mysql://etl:abc@db/shop`", "SELECT * FROM jdbc.`mysql://etl:?@db/shop`"),
        ("postgres", 'UPDATE users SET password = hashed, token = "Other" WHERE a.secret = b.secret', None),
        ("postgres", 'INSERT INTO t ("password", "email") SELECT password "pw", token FROM u', None),
        ("oracle", "CREATE GLOBAL TEMPORARY TABLE t (password VARCHAR2, token INT64)", None),
    ],
)
def test_sql_settings_are_masked_and_columns_are_not(dialect, sql, expected):
    assert remove_literals(sql, dialect) == (expected or sql)
