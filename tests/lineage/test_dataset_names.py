import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwatch.domain.dataset_names import canonicalize_dataset, parse_declared_dataset
from dagwatch.domain.facts import DatasetName as D
from dagwatch.domain.lineage_facts import TaskName

NAME_VARIANTS = {
    D("postgres://db:5432", "shop.public.orders"): [
        D("postgres://DB", "Shop.PUBLIC.Orders"),
        D("postgresql://me:secret@db:5432/shop?sslmode=require", '"shop"."public"."orders"'),
        D("jdbc:postgresql://db:5432", "shop.public.orders"),
        "postgres://db/shop/public/orders",
        "postgresql://db:5432/shop.public.orders",
        "//postgresql/host/db/databases/shop/schemas/public/tables/orders",
        "//postgresql/host/db:5432/databases/shop/schemas/public/views/orders/columns/id",
    ],
    D("postgres://db:5432", 'shop.public."Orders"'): [D("postgres://db", 'SHOP.public."Orders"')],
    D("postgres://db:6432", "shop.public.orders"): ["postgres://db:6432/shop/public/orders"],
    D("postgres://db:5432", "shop.public.orders_{date}"): [
        "//postgresql/host/db/databases/shop/schemas/public/tables/orders_{{ ds_nodash }}",
        D("postgres://db", "shop.public.orders_20260301"),
        D("postgres://db", "shop.public.orders_2026_03_02"),
    ],
    D("snowflake://xy123", "DB.S.T"): [
        D("snowflake://XY123.snowflakecomputing.com", "db.s.t"),
        D("snowflake://xy123.us-west-1.aws", 'DB."S"."T"'),
        "snowflake://xy123/db/s/t",
        "//snowflake/host/xy123.snowflakecomputing.com/databases/DB/schemas/S/tables/T",
    ],
    D("snowflake://xy123", 'DB.S."t"'): [D("snowflake://xy123", 'db.s."t"')],
    D("snowflake://xy123.eu-west-1", "DB.S.T_{date}"): [D("snowflake://xy123.eu-west-1.aws", "db.s.t_20260301")],
    D("bigquery", "proj.ds.Events"): [
        D("bigquery", "`proj.ds.Events`"),
        D("bigquery", "proj:ds.Events$20260301"),
        "bigquery://proj/ds/Events",
        "//bigquery_storage/cloud/gcp/project/proj/datasets/ds/tables/Events",
    ],
    D("databricks://host", "c.s.t"): [D("unitycatalog://host:443", "C.`S`.t")],
    D("clickhouse://host:8123", "db.T"): [D("clickhouse://host:9000", "db.T")],
    D("redshift://c.eu-west-1:5439", "d.s.t"): [D("redshift://c.ab1.eu-west-1.redshift.amazonaws.com:None", "D.s.t")],
    D("s3://lake", "raw/Orders"): [
        D("s3a://lake", "/raw/Orders/"),
        D("s3://lake/raw", "Orders"),
        "s3://lake/raw/Orders/dt=2026-03-01/part-0001.parquet",
        "s3://lake/raw/Orders/year=2026/month=3/day=1/",
        "s3://lake/raw/Orders/2026/03/01/07",
        "s3://lake/raw/Orders/{{ logical_date.year }}/{{ logical_date.month }}",
        "s3://lake/raw/Orders/{{ macros.ds_add(ds, -1) }}",
        "s3://lake/raw/Orders/scheduled__2026-03-01T00:00:00+00:00",
        "s3://lake/raw/Orders?X-Amz-Signature=secret",
        "//s3/cloud/aws/buckets/lake/keys/raw\\\\Orders",
    ],
    D("s3://lake", "raw/{date}/a.csv"): ["s3://lake/raw/2026-03-01/a.csv", "s3://lake/raw/ds={{ ds }}/a.csv"],
    D("gs://lake", "a_{date}.csv"): ["gcs://lake/a_20260301T070000.csv", "gs://lake/a_{{ ts_nodash }}.csv"],
    D("s3://lake", "customer_12345678"): ["s3://lake/customer_12345678"],
    D("file", "/data/a.csv"): ["file:///data/a.csv", "/data/a.csv", D("file://localhost", "data/a.csv")],
    D("kafka://broker:9092", "Orders"): ["kafka://broker/Orders", "//kafka/host/broker/topics/Orders"],
    D("asset", "Daily orders"): ["Daily orders"],
    D("My Namespace", "Some.Name"): [],
    TaskName("etl", "load.orders"): [
        "//airflow/dev/dags/etl/tasks/load.orders",
        "//airflow/host/a/dags/etl/tasks/load.orders",
    ],
    TaskName("etl"): ["//airflow/internal_host/dags/etl"],
    None: ["", "s3://{{ var.value.bucket }}/a", "postgres://db/shop/public/{{ params.table }}"],
}


@pytest.mark.parametrize(("expected", "variants"), NAME_VARIANTS.items(), ids=str)
def test_variants_of_a_dataset_name_parse_to_one_canonical_name(expected, variants):
    variants = [*variants, expected] if isinstance(expected, D) else variants
    assert {variant: parse_declared_dataset(variant) for variant in variants} == dict.fromkeys(variants, expected)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["//", "s3", "postgres", ":", "/", "buckets", "host", '"', "\0", ".", "a", "{{"])))
def test_any_text_parses_to_a_name_without_nul_characters(parts):
    text = "".join(parts)
    assert "\\x00" not in repr([parse_declared_dataset(text), canonicalize_dataset(text, text)])
