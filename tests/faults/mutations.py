"""Seeded mutations of valid input. DAGWATCH_TEST_FUZZ=50 multiplies the iterations of every fuzz test by 50."""

import json
import os
import random

FUZZ_MULTIPLIER = int(os.environ.get("DAGWATCH_TEST_FUZZ", "1"))

# Random, because PostgreSQL compresses an index entry before it checks the size limit.
MULTIBYTE_TEXT = "".join(map(chr, random.Random(0).choices(range(0x20000, 0x2A000), k=4000)))
EDGE_CASE_VALUES = [
    *(None, True, 0, -1, 2**31, 2**63, 10**30, 1e308, -1e308, 0.5, [], {}, [None], [[]], {"": {}}),
    *("", " ", "\0", "\ud800", "'\"\\%_{{", "../..", "http://[", "//a/b", "* * * * * * *", "0 0 31 2 *", "-1", "²"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-01-01T00:00:00Z", "2026-03-01T00:00:00"),
    *(MULTIBYTE_TEXT[:500], MULTIBYTE_TEXT, "x" * 100_000),
]
_NESTING_MARKER = "nested here"


def _iter_elements(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _iter_elements(value[key])


def mutate_json(rng, value):
    """Returns `value` as JSON, with one element deleted or replaced."""
    value = json.loads(json.dumps(value))
    container, key = rng.choice(list(_iter_elements(value)))
    roll = rng.random()
    if roll < 0.1:
        del container[key]
    elif roll < 0.2:
        container[key] = _NESTING_MARKER
    else:
        keeps_type = rng.random() < 0.7
        same_type_values = (
            [candidate for candidate in EDGE_CASE_VALUES if type(candidate) is type(container[key])]
            if keeps_type
            else []
        )
        container[key] = rng.choice(same_type_values or EDGE_CASE_VALUES)
    return _encode_with_nesting(value, rng.choice([100, 300, 900, 5000]))


def generate_nested_variants(value, depth):
    """Yields `value` as JSON once per element, with that element replaced by an object nested `depth` levels."""
    value = json.loads(json.dumps(value))
    for container, key in list(_iter_elements(value)):
        original, container[key] = container[key], _NESTING_MARKER
        yield _encode_with_nesting(value, depth)
        container[key] = original


def _encode_with_nesting(value, depth):
    return json.dumps(value).replace(f'"{_NESTING_MARKER}"', '{"a":' * depth + "1" + "}" * depth).encode()


def mutate_text(rng, data, other_samples=()):
    """Returns `data` (str or bytes) after a few deletions, repetitions and splices from `other_samples`."""
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(data))
        end = start + rng.choice([0, 1, 1, 5, 40, len(data)])
        sample = rng.choice([data, *other_samples])
        offset = rng.randint(0, len(sample))
        noise = rng.randbytes(2) if isinstance(data, bytes) else rng.choice("\0\n\\'\"{}[]()/:@%*=,.é\u202e")
        replacement = rng.choice(
            [data[:0], noise, noise * 3000, sample[offset : offset + 30], data[start:end][:40] * 200]
        )
        data = data[:start] + replacement + data[end:]
    return data
