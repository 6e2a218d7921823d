"""Masks secrets before text is stored, logged or displayed.

Each detector yields the spans of secrets: `bindings` (a secret-like name and its value), `urls`, `commands`,
`private_keys` and `tokens`. `text` combines them, and `code`, `sql` and `structures` apply them to other inputs.
"""

from dagwatch.domain.masking.code import mask_code
from dagwatch.domain.masking.spans import MASK
from dagwatch.domain.masking.structures import MAX_DETAIL_CHARS, mask_fact, mask_head, mask_json, mask_tail
from dagwatch.domain.masking.text import mask_name, mask_text

__all__ = [
    "MASK",
    "MAX_DETAIL_CHARS",
    "mask_code",
    "mask_fact",
    "mask_head",
    "mask_json",
    "mask_name",
    "mask_tail",
    "mask_text",
]
