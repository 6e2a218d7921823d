import json
import random
from urllib.parse import quote

import pytest

from dagwatch.domain.masking import mask_head, mask_name, mask_tail, mask_text
from tests.domain.masking.samples import SECRET, read_samples
from tests.faults.mutations import FUZZ_MULTIPLIER, mutate_text

SAMPLES = read_samples("secrets_in_text.txt")
READABLE_SAMPLES = read_samples("readable_text.txt")
KEY_LINES = ["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,0A1B2C", "", SECRET * 5, SECRET * 5, f"{SECRET}=="]
PEM_LINES = ["-----BEGIN RSA PRIVATE" + " KEY-----", *KEY_LINES, "-----END RSA PRIVATE" + " KEY-----"]


@pytest.mark.parametrize("text", SAMPLES)
def test_secret_is_masked_at_every_level_of_escaping(text):
    log_line = f"[2027-01-01T00:00:00] {{task.py:1}} INFO - {text}\nDone"
    for encoded_text in (text, log_line, json.dumps({"event": text}), json.dumps(json.dumps([text])), repr([text])):
        masked_text = mask_text(encoded_text)
        assert SECRET[:6] not in masked_text
        assert SECRET[6:] not in masked_text
        assert masked_text.count("\n") == encoded_text.count("\n")
        assert mask_text(masked_text) == masked_text


@pytest.mark.parametrize("text", READABLE_SAMPLES)
def test_text_without_a_secret_is_unchanged(text):
    assert mask_text(text) == text
    assert mask_text(json.dumps(text)) == json.dumps(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("host=db password=swordfish dbname=shop", "host=db password=*** dbname=shop"),
        ("connect(password='a b\\'c', port=1)", "connect(password='***', port=1)"),
        ("Server=db;Password=open sesame;Uid=etl", "Server=db;Password=***;Uid=etl"),
        ("password=a;b,c&d user=etl", "password=*** user=etl"),
        ("db:\n  password: open sesame  # old\n  port: 1", "db:\n  password: ***  # old\n  port: 1"),
        ("token: |\n  abc\n  def\nport: 1", "token: |\n  ***\n  ***\nport: 1"),
        ("?page=2&access_token=abcdef&x=1", "?page=2&access_token=***&x=1"),
        ("mysql://etl:a@b/c@db/shop?by=ana@example.com", "mysql://etl:***@db/shop?by=ana@example.com"),
        ("git+https://ci:abc@git.example/repo.git@v1", "git+https://ci:***@git.example/repo.git@v1"),
        ("postgres://etl:open sesame@db/shop", "postgres://etl:***@db/shop"),
        ("sshpass -p abc ssh -p 2222 host", "sshpass -p *** ssh -p 2222 host"),
        ("Authorization: Bearer abc.def", "Authorization: Bearer ***"),
        ('{"value": "abc", "name": "DB_PASSWORD"}', '{"value": "***", "name": "DB_PASSWORD"}'),
        ("state=" + quote('{"password":"abc"}'), "state=%7B%22password%22%3A%22***%22%7D"),
        ("İİ password=abc", "İİ password=***"),
        ("\x1b[31mpass\x1b[0mword=abc\0\n", "password=***\n"),
        ("truncated: {'password': 'ab", "truncated: {'password': '***"),
        ("truncated: postgres://etl:hunter2", "truncated: postgres://etl:***"),
    ],
)
def test_exactly_the_secret_is_masked(text, expected):
    assert mask_text(text) == expected


@pytest.mark.parametrize(
    "prefix",
    ["ghp_", "github_pat_", "glpat-", "xoxb-", "sk-", "sk_live_", "AIza", "hf_", "hvs.", "eyJhbGciOiJub25lIn0."],
)
def test_known_token_shape_is_masked_without_a_name(prefix):
    assert SECRET not in mask_text(f"401 for {prefix}{SECRET * 3} at noon")


@pytest.mark.parametrize(
    "line_format", ["{}", "[2027-01-01] {{bash.py:9}} INFO - {}", '{{"event": "{}"}}', "  '{}\\n'"]
)
@pytest.mark.parametrize("lines", [PEM_LINES, PEM_LINES[:-1], PEM_LINES[4:]], ids=["whole", "head", "tail"])
def test_private_key_is_masked_line_by_line(line_format, lines):
    text = "\n".join(["Loading the key", *map(line_format.format, lines), "ValueError: bad decrypt"])
    masked_lines = mask_text(text).split("\n")
    assert SECRET not in "".join(masked_lines) + mask_text(json.dumps(text)) + mask_text(" ".join(PEM_LINES))
    assert (masked_lines[0], masked_lines[len(lines) + 1]) == ("Loading the key", "ValueError: bad decrypt")


def test_truncation_exposes_no_part_of_a_secret():
    text = f"Cannot reach postgres://etl:{SECRET}@db with --token {SECRET} today"
    for max_chars in range(1, len(text)):
        assert not set("Zq8T3xLK9") & set(mask_head(text, max_chars) + mask_tail(text, max_chars))


def test_names_with_different_long_secrets_stay_distinct():
    first, second = (mask_name(f"https://hooks.slack.com/services/T01/B01/{SECRET}{index}") for index in (1, 2))
    assert (first != second, SECRET in first, mask_name(first), mask_text(first)) == (True, False, first, first)


def test_masking_of_mutated_text_is_idempotent_and_keeps_line_numbers():
    generator = random.Random(1)
    for _ in range(2000 * FUZZ_MULTIPLIER):
        text = mutate_text(
            generator, generator.choice([" ", "\n"]).join(generator.sample(SAMPLES + READABLE_SAMPLES, 2))
        )
        masked_text = mask_text(text)
        assert (mask_text(masked_text), masked_text.count("\n")) == (masked_text, text.count("\n")), text
