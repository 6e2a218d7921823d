"""Finds credentials in URLs and DSNs, and the secret paths of webhooks."""

import re
from collections.abc import Iterator

from dagwatch.domain.masking.spans import Span, get_line_prefix
from dagwatch.domain.masking.values import is_generated, is_password_like, is_placeholder

_SCHEME_BEFORE = re.compile(r"[a-z0-9+]*\Z")
# The rest of a URL, up to the start of another one.
_URL_BODY = re.compile(r"""://((?:[^\s"'<>:\\]++|:(?!//)|['<>\\](?=[^\s"'@]{0,60}@))*+)""")
_USER = re.compile(r"([^/:?#;,\[]*):")
_PORT = re.compile(r"(\d{1,5}|none|port)(?:[/?#,;:)]|\Z)", re.IGNORECASE)
_QUERY = re.compile(r"[?;&]\w+=")
_QUALIFIED_HOST = re.compile(r"@[\w-]+(?:(?:\.[\w-]+)+|:\d+)(?:[:/?,;]|\Z)")
_PASSWORD_WITH_SPACES = re.compile(r"(?: [^\s@\"']{1,40}){1,4}(?=@[\w.-]+[:/])")
_TOKEN_ONLY_PASSWORDS = ("", "x", "x-oauth-basic", "api_token")
# In these schemes, the part before the @ is a container or an image.
_SCHEMES_WITHOUT_CREDENTIALS = ("abfs", "abfss", "wasb", "wasbs", "docker", "pullable", "oci")
# Notification URLs that consist of tokens.
_TOKEN_SCHEMES = ("slack", "discord", "tgram", "msteams", "pagerduty", "opsgenie", "gchat", "pover")

_DSN_HOST = re.compile(r"@(?:tcp\(|unix\(|\(description|//|(?!sha\d+:)[a-z\d][\w.-]{0,200}+(?P<port>:\d{2,5}\b|/\w)?)")
_DSN_CREDENTIALS = re.compile(r"""(?:^|[\s"'=(])(?!mailto:)[\w.-]+:(?!/|\*{3})([^\s"']+)\Z""")
_ORACLE_CREDENTIALS = re.compile(
    r"""(?:jdbc:oracle:\w+:|\b(?:sqlplus|sqlldr|expdp|impdp|rman|conn(?:ect)?|userid|dsn)\b[^@/]{0,40}?)"""
    r"""[\w$#]+/("[^"]+"|[^\s'/@]+)\Z""",
    re.IGNORECASE,
)
# These names are too common to mark a secret outside a query string.
_QUERY_PARAMETER = re.compile(r"""[?&](?:(sig|signature)|auth|appid|key|code)=([^\s&"'\\<>)]{6,}+)""")
# HTTP libraries print the host and the path separately, so the path alone identifies a webhook.
_WEBHOOK_PATH = re.compile(
    r"""/(?:
        (?<=hooks\.slack\.com/)(?:services|workflows|triggers)/([\w/-]+)
      | (?:services|workflows|triggers)/([TE][A-Z0-9]{2,20}/\w{2,20}/[\w/-]+)
      | (?:api/(?:v\d+/)?webhooks/\d+|hooks/catch/\d+)/([\w-]+)
      | (?:webhookb2|IncomingWebhook)/([\w@/-]+)
      | bot(\d{5,}:[\w-]+)
      | (?:(?:web)?hooks?|integration|with/key|(?<=hc-ping\.com/))/?(?<=/)(?P<generic>[\w@/-]{16,300}+)(?!\.\w)
    )""",
    re.VERBOSE,
)


def find_url_secrets(text: str, lowercase_text: str) -> Iterator[Span]:
    if "://" in text:
        for url in _URL_BODY.finditer(text):
            scheme = _SCHEME_BEFORE.search(get_line_prefix(lowercase_text, url.start(), 20))
            spans = _find_user_information(url, scheme[0] if scheme else "")
            yield from (span for span in spans if not is_placeholder(text[slice(*span)]))
    if "@" in text:
        yield from _find_dsn_passwords(text, lowercase_text)
    for parameter in _QUERY_PARAMETER.finditer(lowercase_text) if "?" in text else ():
        value = text[slice(*parameter.span(2))]
        if is_password_like(value) or (parameter[1] and not is_placeholder(value) and len(value) >= 8):
            yield parameter.span(2)
    for path in _WEBHOOK_PATH.finditer(text):
        if not path["generic"] or any(len(part) >= 16 and is_generated(part) for part in path["generic"].split("/")):
            yield path.span(path.lastindex or 0)


def _find_user_information(url: re.Match[str], scheme: str) -> Iterator[Span]:
    body, offset = url[1], url.start(1)
    if scheme in _SCHEMES_WITHOUT_CREDENTIALS:
        return
    if scheme in _TOKEN_SCHEMES and any(map(is_generated, re.split(r"[/:@?]", body))):
        yield url.span(1)
        return
    user = _USER.match(body)
    if user and not _is_port(body, user, scheme):
        start = user.end()
        if (end := _find_password_end(body, start)) is not None:
            yield offset + start, offset + end
            if _is_token(user[1], scheme) if body[start:end].lower() in _TOKEN_ONLY_PASSWORDS else _is_key(user[1]):
                yield offset, offset + start - 1
            return
        if "@" not in user[1]:
            if rest := _PASSWORD_WITH_SPACES.match(url.string, url.end()):
                yield offset + start, rest.end()
            elif is_password_like(body[start:]) and (url.end() == len(url.string) or body.endswith(("...", "…"))):
                # The text was truncated before the @.
                yield offset + start, url.end()
    token, separator, _ = body.partition("/")[0].partition("@")
    if separator and not re.search(r"[:?;]", token) and _is_token(token, scheme):
        yield offset, offset + len(token)


def _is_port(body: str, user: re.Match[str], scheme: str) -> bool:
    """Distinguishes host:8080/a@b from user:12/ab@host."""
    port = _PORT.match(body, user.end())
    if not port:
        return False
    is_host = scheme.startswith("http") or "." in user[1] or len(port[1]) >= 4 or port[1] in ("21", "22")
    return is_host or "@" not in body[port.end() :]


def _find_password_end(body: str, start: int) -> int | None:
    """A password can contain @ and /, but so can the path and the query after it."""
    first_index = body.find("@", start)
    if first_index < 0:
        return None
    query = _QUERY.search(body, first_index)
    end = query.start() if query else len(body)
    host = _QUALIFIED_HOST.search(body, first_index, end)
    return host.start() if host else body.rindex("@", first_index, end)


def _is_token(user: str, scheme: str) -> bool:
    return _is_key(user) or (scheme.endswith(("http", "https")) and (len(user) >= 20 or is_password_like(user)))


def _is_key(user: str) -> bool:
    return len(user) >= 16 and is_generated(user)


def _find_dsn_passwords(text: str, lowercase_text: str) -> Iterator[Span]:
    """Handles forms without "://": user:x@tcp(host), user:x@host:5432 and Oracle's user/x@host."""
    for host in _DSN_HOST.finditer(lowercase_text):
        prefix = get_line_prefix(text, host.start(), 120)
        word = prefix.rpartition(" ")[2]
        if "://" in word:
            continue
        credentials = _ORACLE_CREDENTIALS.search(prefix) if "/" in word else None
        if not credentials and ":" in word and (credentials := _DSN_CREDENTIALS.search(word)):
            prefix = word
            is_dsn = host["port"] or host[0].endswith("(")
            if not (is_dsn or (is_password_like(credentials[1]) and not host[0][1].isdigit())):
                continue
        if credentials and not is_placeholder(credentials[1]):
            yield host.start() - len(credentials[1]), host.start()
