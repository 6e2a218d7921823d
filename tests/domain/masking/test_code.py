import ast

import pytest

from dagwatch.domain.masking import mask_code
from tests.domain.masking.samples import SECRET, read_samples

TEXT_SAMPLES = read_samples("secrets_in_text.txt")


def assert_is_masked(code):
    masked_code = mask_code(code)
    ast.parse(masked_code)
    assert SECRET not in masked_code
    assert (masked_code.count("\n"), mask_code(masked_code)) == (code.count("\n"), masked_code)


@pytest.mark.parametrize("code", read_samples("secrets_in_code.txt"))
def test_secret_is_masked(code):
    assert_is_masked(code)
    assert_is_masked(f"month = 'März'  # 日本\n{code}\n".replace("\n", "\r\n"))


@pytest.mark.parametrize("text", TEXT_SAMPLES)
def test_secret_in_a_string_or_a_comment_is_masked(text):
    assert_is_masked(f"größe = run({text!r})")
    assert_is_masked("run(f" + repr(text.replace("{", "{{").replace("}", "}}") + "\n{day}") + ")")
    if "\n" not in text:
        assert_is_masked(f"run()  # {text}")


def test_lookups_and_templates_are_unchanged():
    code = """
connect(password=os.environ["PASSWORD"], secret=secret, token=Variable.get("api_token"))
url = f"postgresql://{user}:{password}@db?token={tokens['a']!r:>{width}}"
password = config.get("database", "password")
dsn = "password=" + password + " host=db"
run(env={"API_KEY": "{{ var.value.key }}"}, headers={"Authorization": f"Bearer {token}"}, max_tokens="100")
token = PythonOperator(task_id="refresh_token", python_callable=refresh)
wait = ExternalTaskSensor(external_dag_id="rotate_password", external_task_ids=["get_token", "load_s3"])
token = ti.xcom_pull(task_ids="login", key="token")
columns = ["user", "password", "email"]
"""
    assert mask_code(code) == code


def test_file_that_does_not_parse_is_masked_as_text():
    code = f'def broken(:\nPASSWORD_PROD = "{SECRET}"\nos.getenv("DB_PASSWORD", "{SECRET}")'
    assert mask_code(code) == code.replace(SECRET, "***")


def test_file_with_a_byte_order_mark_is_parsed():
    assert mask_code('\ufeffuser, password = "etl", "abc"') == '\ufeffuser, password = "etl", "***"'
