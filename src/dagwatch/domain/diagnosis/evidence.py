"""Decides what in an error message is evidence of a cause that several tasks can share."""

import re
from collections.abc import Sequence

from dagwatch.domain.diagnosis.categories import classify_message
from dagwatch.domain.diagnosis.kills import find_logged_hostname
from dagwatch.domain.diagnosis.model import Category, Finding, Line, TryContext
from dagwatch.domain.diagnosis.normalization import HTTP_ERROR_STATUS, mask_ids, normalize_message
from dagwatch.domain.diagnosis.wrappers import count_specific_words, is_wrapper

_HOST = r"(?P<host>\[[0-9a-f:]+\]|::1|[a-z0-9_][\w.-]*+)"
_PORT = r"(?P<port>\d{1,5})\b"
# The first match wins. All patterns in this module are matched against lowercase text.
_ENDPOINT_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"""host=['"]?{_HOST}['"]?,? port=['"]?{_PORT}""",
        rf"""(?:server at|host|connect to|connection to) ['"]?{_HOST}['"]?(?: \([^)]*\))?,? """
        rf"""(?:and accepting tcp/ip connections )?(?:on )?port {_PORT}""",
        rf"""port {_PORT} on {_HOST}""",
        rf"""\(['"]{_HOST}['"], {_PORT}""",
        rf"""\b(?P<scheme>[a-z]++)://(?:[^\s/@]*@)?{_HOST}(?::{_PORT})?""",
        rf"""(?<![\w./:-])(?!\d+:|[\w.-]+\.(?:py|js|java|scala|go|rb|sql|sh|cc?):){_HOST}(?:/[\d.]+)?:{_PORT}""",
        rf"""(?:server (?:at|on|host)|host(?: ?name)?:?|resolve) ['"]{_HOST}['"]""",
        rf"""(?:resolve host(?:name)?:?|enotfound|eai_again|unknownhostexception:|dial tcp: lookup) {_HOST}""",
        r"""(?<![\w.])(?P<host>\d{1,3}(?:\.\d{1,3}){3})\b""",
    )
]
_DEFAULT_PORTS = {"http": "80", "https": "443"}
_NAME_RESOLUTION_FAILURE = re.compile(
    r"resol(?:ve|ution)|translate host|not known|enotfound|eai_again|unknown ?(?:mysql server )?host|no such host"
)
_HELP_LINK = re.compile(r"(?:see|visit|refer to|information|error at|more|check)\W{1,3}(?:at )?https?://\S+")
_NAME = r"""(?P<name>[\w"'`\[][\w$.:"'`\[\]-]*+)"""
_IS_MISSING = r"(?:does ?n.?t exist|does not exist|(?:was )?not found|cannot be found)"
_PATH = r"""[a-z0-9]++://[^\s'",)]+|/(?!bin/|usr/bin/|tmp/airflowtmp)[\w.=-]+/[^\s'":,)]++(?!: line)"""
_MISSING_OBJECT_PATTERNS = [
    (kind, re.compile(pattern))
    for kind, pattern in (
        ("column", r"column (?P<name>\S+ of (?:relation|table) \S+) does not exist"),
        ("table", rf"(?:relation|table|view|object(?= \S+ does)) {_NAME} {_IS_MISSING}"),
        ("table", rf"(?:no such table:|invalid object name|unknown table|view not found:|not found: table) {_NAME}"),
        ("database", rf"(?:database|schema|dataset|bucket) {_NAME} {_IS_MISSING}"),
        ("module", rf"""(?:no module named|no package called|cannot find (?:module|package)) (?!['"]?\.){_NAME}"""),
        ("command", r"(?<![\w./-])(?P<name>[\w.-]++): (?:command )?not found$"),
        ("file", rf"(?<![\w./:~-])(?:file:)?(?P<name>{_PATH})"),
    )
]
# Names of drivers, exception classes and error codes precede the message, and differ between clients.
_MESSAGE_PREFIX = re.compile(
    r"^.*(?:\b(?:\w*error|\w*exception|fatal)(?: in \w+ \S+ \(\S+\))?: +(?=\S)|\((?:\w+\.)+\w+\) )|^[\w.]+: +(?=\S)"
)
_PRINCIPAL_OR_RESOURCE = re.compile(
    r"""\b(?:user|role|account|for (?:table|schema|relation|database|view))\b:? \S|://|(?:^|[\s'"])/(?!tmp/)\w|\w@\w"""
)
# One API serves many objects, each with its own permissions.
_DENIED_OBJECT = re.compile(r"""\b(?:table|dataset|bucket|secret|topic|resource):? ['"]?([\w-]+[\w.:/-]*\w)""")
_NAMED_RESOURCE = re.compile(r"""\b(?:variable \S+ does|(?:conn_id|connection|secret|role|image|topic|queue) ["'`])""")
_DATA_OBJECT = re.compile(r"""(?:constraint|relation|table|for key) ["'`][^\s"'`]+|constraint failed: \w+\.\w+""")
_SOCKET_ERROR = re.compile(
    r"errno|connection (?:refused|reset|aborted|closed|timed out|attempt)|econn|etimedout|broken pipe|curl|server error"
    r"|closed (?:the )?connection|returned error|http error|unreachable|no route|hang up|link failure|gone away|ssl"
    r"|not known|name resolution|lost connection|unavailable|gateway|terminating connection|database system"
    r"|timeout|connection (?:failed|error|lost)|to (?:the )?(?:database|db|api)\W*$"
)
_SHARED_RESOURCE = re.compile(r"space|disk|quota|connection|clients")
_DISK_FULL = re.compile(r"no space left|enospc|disk (?:is )?full|disk quota")
_DISK_FULL_EVIDENCE = "disk full"
# A database reports the disk of its server, which is the same for every worker.
_SERVER_DISK = re.compile(r"diskfull|could not (?:extend|write to|resize)|os errno 28")
_LOOPBACK_EVIDENCE = re.compile(r"\w+ (?:127\.[\d.]+|0\.0\.0\.0):")
# Runtimes and clients produce these messages for any program and any server.
_STOCK_MESSAGE = re.compile(
    r"\b(?:value|overflow|lookup|index)error\b|stopiteration|\bjava\.(?:lang|util)\.|illegal(?:argument|state)"
    r"|changed size|event loop|working outside|transaction is aborted|rolled back|deadlock|(?:already|is) closed"
    r"|an error occurred \(|http error|returned error|internal (?:server )?error(?!.*://)|bad request(?!.*://)"
)


def has_named_subject(finding: Finding) -> bool:
    return _find_subject(finding, classify_message(finding.text)) is not None


def find_evidence(finding: Finding, category: Category, context: TryContext) -> str | None:
    """Returns a text that is equal for failures with a shared cause, or None. When in doubt, it is None."""
    if finding.evidence is not None:
        return finding.evidence or None
    if is_wrapper(finding.text):
        return None
    if subject := _find_subject(finding, category):
        return subject
    text = finding.text.lower()
    message = _MESSAGE_PREFIX.sub("", text, count=1)
    match category:
        case "connection":
            is_specific = not _SOCKET_ERROR.search(text)
        case "authentication":
            is_specific = bool(_PRINCIPAL_OR_RESOURCE.search(message))
        case "missing_object":
            is_specific = bool(_NAMED_RESOURCE.search(message))
        case "data":
            is_specific = bool(_DATA_OBJECT.search(message))
        case "resource":
            is_specific = bool(_SHARED_RESOURCE.search(message)) and "heap" not in message
        case "unknown":
            is_specific = not _STOCK_MESSAGE.search(text) and count_specific_words(message) > 1
        case _:
            is_specific = False
    if not is_specific:
        return None
    if category == "resource" and _DISK_FULL.search(message) and not _SERVER_DISK.search(text):
        return _DISK_FULL_EVIDENCE + ("" if "no space left" in message else f" {normalize_message(message)}")
    return f"{category} {normalize_message(_remove_own_ids(message, context))}"


def limit_to_host(evidence: str, hostname: str | None, lines: Sequence[Line]) -> str | None:
    """Each worker has its own disk and its own loopback address, so only its tasks can share those causes."""
    if evidence.startswith(_DISK_FULL_EVIDENCE):
        hostname = hostname or find_logged_hostname(lines)
        return hostname and f"{evidence} on {hostname.lower()}"
    return f"{evidence} on {hostname.lower()}" if hostname and _LOOPBACK_EVIDENCE.match(evidence) else evidence


def build_signature_text(cause: str, category: Category, evidence: str | None, context: TryContext) -> str:
    """Returns a text that is equal when a task fails in the same way again, also for another day's file or table."""
    if evidence and category == "connection":
        return evidence
    if evidence and evidence.startswith("worker "):
        return "worker"
    text = mask_ids(evidence) if evidence else normalize_message(_remove_own_ids(cause.lower(), context))
    return " ".join([text, *HTTP_ERROR_STATUS.findall(cause.lower())[:1]])


def _remove_own_ids(text: str, context: TryContext) -> str:
    """Replaces ids only where they are used as ids: a task can be named after an ordinary word, or after its table."""
    dag_id, task_id, run_id = (value and value.lower() for value in (context.dag_id, context.task_id, context.run_id))
    if run_id and not run_id.isalpha():
        text = re.sub(rf"(?<!\w){re.escape(run_id)}(?!\w)", "0", text)
    if dag_id and task_id:
        text = re.sub(rf"(?<![\w.\"'`]){re.escape(f'{dag_id}.{task_id}')}(?!\w)", "0", text)
    for label, value in (("dag", dag_id), ("task", task_id)):
        if value:
            text = re.sub(rf"(\b{label}(?:[ _]id)?\W{{1,4}}){re.escape(value)}(?!\w)", r"\g<1>0", text)
    return text


def _find_subject(finding: Finding, category: Category) -> str | None:
    """Returns the host that failed or the object that is missing, in a form that does not depend on the client."""
    text = re.sub("[\u2018\u2019]", "'", finding.text.lower())
    if category == "missing_object":
        for kind, pattern in _MISSING_OBJECT_PATTERNS:
            if match := pattern.search(_HELP_LINK.sub("", text)):
                return f"missing {kind} {re.sub(r'''["'`\[\]]''', '', match['name']).rstrip('.:')}"
    elif category in ("connection", "authentication", "timeout", "resource"):
        text = _HELP_LINK.sub("", f"{text} {finding.detail.lower()}" if category == "connection" else text)
        if endpoint := _find_endpoint(text):
            if category == "authentication":
                users = re.findall(r"""user ["']([^"']+)""", text)[:1]
                return " ".join([category, endpoint, *users, *_DENIED_OBJECT.findall(text)[:1]])
            # A slow query or a lost executor says nothing about the host.
            if category == "connection" or "http" in text:
                return f"{category} {endpoint}"
    return None


def _find_endpoint(text: str) -> str | None:
    for pattern in _ENDPOINT_PATTERNS:
        if match := pattern.search(text):
            parts = match.groupdict()
            host = parts["host"].strip("[].")
            if host in ("localhost", "::1"):
                host = "127.0.0.1"
            if _NAME_RESOLUTION_FAILURE.search(text):
                return host
            return f"{host}:{parts.get('port') or _DEFAULT_PORTS.get(parts.get('scheme', ''), '')}"
    return None
