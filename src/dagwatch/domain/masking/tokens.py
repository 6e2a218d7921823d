"""Finds tokens that their issuer's prefix identifies without any context."""

import re
from collections.abc import Iterator

from dagwatch.domain.masking.spans import Span

# Each shape is a prefix, which stays readable, and a body. The minimum lengths are below the real ones, so that a
# truncated token matches too. Every prefix starts with a literal, which lets the regular expression engine skip ahead.
_SHAPES = {
    "AWS": (r"AKIA|ASIA|ABIA|ACCA", r"[A-Z0-9]{12,}"),
    "Alibaba": (r"LTAI", r"[A-Za-z0-9]{12,}"),
    "Google": (r"AIza|GOCSPX-|ya29\.|1//0", r"[\w.-]{20,}"),
    "GitHub": (r"gh[pousr]_|github_pat_", r"\w{12,}"),
    "GitLab": (r"gl(?:pat|ptt|rt|dt|ft|cbt|oas|soat|agent)-|GR1348941", r"[\w.-]{12,}"),
    "Slack": (r"xox[abeoprs][-.]|xapp-", r"[\w.-]{10,}"),
    "Stripe": (r"sk_(?:live|test|prod)_|rk_(?:live|test|prod)_|whsec_", r"[\w+/=]{10,}"),
    "OpenAI and Anthropic": (r"sk-", r"(?:(?:proj|ant|svcacct|admin|or)-[\w-]{16,}|[A-Za-z0-9]{20,})"),
    "Other model providers": (r"hf_|gsk_|pplx-|xai-|r8_", r"[A-Za-z0-9]{30,}"),
    "Databricks": (r"dapi|dose", r"[0-9a-f]{16,}(?:-\d)?"),
    "dbt Cloud": (r"dbt[cu]_", r"[\w-]{30,}"),
    "Vault": (r"hv[sbr]\.", r"[\w-]{20,}"),
    "Package registries": (
        r"npm_(?=[A-Za-z0-9]{30})|pypi-(?=AgE)|rubygems_(?=[0-9a-f]{40})|dckr_pat_|AKCp",
        r"[\w-]{20,}",
    ),
    "SendGrid": (r"SG\.", r"[\w-]{16,}\.[\w-]{16,}"),
    "Twilio and Mailgun": (r"SK|key-", r"[0-9a-f]{32}\b"),
    "Shopify": (r"shp(?:at|ca|pa|ss)_", r"[0-9a-fA-F]{16,}"),
    "Square": (r"sq0(?:atp|csp)-", r"[\w-]{20,}"),
    "DigitalOcean": (r"do[opr]_v1_", r"[0-9a-f]{16,}"),
    "Monitoring services": (r"glsa_|glc_|NRAK-|NRII-|sntry[su]_|dt0c01\.", r"[\w+/=.-]{20,}"),
    "Other services": (
        r"ATATT|PMAK-|lin_api_|ntn_|pul-(?=[0-9a-f]{40})|dp\.(?:pt|st)\.|pscale_(?:tkn|pw)_|xkeysib-|pat-(?:na|eu)\d-"
        r"|sbp_|tskey-|AGE-SECRET-KEY-",
        r"[\w=.-]{20,}",
    ),
    "JSON Web Token": (r"eyJ", r"[\w-]{8,2000}+\.[\w.-]{8,}"),
    "Private key in base64": (
        r"MII(?=.{3}IBA(?:DAN|AK))|LS0tLS1CRUdJTi(?=BQUklW|BSU0Eg|BFTkNS|BPUEVO)",
        r"[\w+/=]{20,}",
    ),
    "Password hash": (r"\$2[aby]\$|\$argon2|\$6\$|SCRAM-SHA-256\$", r"[\w$./+=,:]{20,}"),
    "HTTP Basic credentials": (
        r"Basic (?=[A-Za-z0-9+/]{0,200}[a-z][A-Z0-9][A-Za-z0-9+/]{0,200}=)",
        r"[A-Za-z0-9+/]{8,}=+",
    ),
}
_PREFIX = re.compile("|".join(prefix for prefix, _ in _SHAPES.values()))
_TOKEN = re.compile("|".join(f"(?<![A-Za-z0-9])(?:{prefix})({body})" for prefix, body in _SHAPES.values()), re.ASCII)


def find_tokens(text: str, lowercase_text: str) -> Iterator[Span]:
    position = 0
    while prefix := _PREFIX.search(text, position):
        position = prefix.end()
        if token := _TOKEN.match(text, prefix.start()):
            position = token.end()
            yield token.span(token.lastindex or 0)
