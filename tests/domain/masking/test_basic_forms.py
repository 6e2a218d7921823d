import ast

import pytest

from dagwatch.domain.masking import mask_code, mask_text


@pytest.mark.parametrize(
    "text",
    [
        "could not connect to postgresql://etl:hunter2@db:5432/x",
        "mysql://etl:hun@ter2hunter2@db/x",
        "host=db password=hunter2 dbname=x",
        "{'user': 'etl', 'password': 'hunter2'}",
        '{"client_secret":"hunter2"}',
        '"{\\"password\\": \\"hunter2\\"}"',
        "GET https://api.example/v1?page=2&access_token=hunter2&x=1",
        "Authorization: Bearer hunter2hunter2",
        "dump --password hunter2 --all",
        "AWS_SECRET_ACCESS_KEY=hunter2",
        "PWD=hunter2;UID=etl",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secret_is_masked(text):
    assert "hunter2" not in mask_text(text)


@pytest.mark.parametrize(
    "text",
    [
        'FATAL: password authentication failed for user "etl"',
        "SyntaxError: unexpected token: FROM",
        "KeyError: 'api_key'",
        "https://example.org:8080/a@b",
    ],
)
def test_error_without_a_secret_is_unchanged(text):
    assert mask_text(text) == text


def test_ansi_color_codes_and_nul_are_removed():
    assert mask_text("\x1b[31mred\x1b[0m\0\n") == "red\n"


def test_masked_code_still_parses_and_keeps_its_lookups():
    code = """
PASSWORD: str = "hunter2"
connect(token='hun\\'ter2hunter2', password=os.environ["PASSWORD"], secret=secret)
url = f"postgresql://{user}:{password}@db" + "redis://:hunter2@cache"
run("PGPASSWORD=hunter2 psql", env={"API_KEY": "{{ var.value.key }}"})
key = '''-----BEGIN PRIVATE KEY-----
hunter2
-----END PRIVATE KEY-----'''
secret = \"\"\"hunter2\"\"\"
"""
    masked = mask_code(code)
    ast.parse(masked)
    assert "hunter2" not in masked
    assert all(
        expected in masked
        for expected in ('os.environ["PASSWORD"]', "secret=secret", "{password}", "{{ var.value.key }}")
    )
