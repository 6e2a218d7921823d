"""Assigns a category to an error message, from the wording that operating systems, drivers and runtimes share."""

import re
from collections import defaultdict

from dagwatch.domain.diagnosis.model import Category

# The first category that matches wins. Phrases are patterns for lowercase text, separated by " | " or a line break.
# A phrase starts a word, unless it begins with \w*.
_PHRASES: list[tuple[Category, str]] = [
    ("missing_object", r"(variable|database) \S+ does not exist"),
    ("data", r"not valid json | in json at position | end of json input"),
    (
        "code",
        r"""
            (key|index|type|attribute|name|unboundlocal|zerodivision|syntax|indentation|tab|recursion)error\b
            (reference|range|notimplemented|undefined|templatesyntax)error\b | cannot import name
            index out of (range|bounds)
            (nullpointer|classcast|\w*indexoutofbounds|arithmetic|unsupportedoperation|parse)exception\b
            """,
    ),
    (
        "resource",
        r"""
            out ?of ?memory | oom[ -]?kill | oom\b | \w*memoryerror | (cannot|unable to|failed to) allocate | bad_alloc
            killed$ | maxmemory
            (exceed\w*|insufficient|not enough) (\w+ ){0,2}(memory|cpu|space|capacity|quota|resources)
            (memory|rate|request|overhead) limit | no space left | disk (is )?full | enospc | evicted | low on resource
            quota | too ?many ?(open files|connections|clients|requests) | connection slots | throttl | slowdown
            resources? ?(exceeded|exhausted) | \w*limitexceeded | file too large | (\w*error|status|code|http)\W+429\b
            """,
    ),
    (
        "missing_object",
        r"does not exist or not authorized | role \S+ does not exist | (module|file)notfounderror",
    ),
    (
        "authentication",
        r"""
            (authentication|authorization)[ _]?(fail|error|exception|required) | logon denied | wrongpass | noauth\b
            (failed|unable) to authenticate | unauthori[sz]ed
            (permission|access) ?(is )?denied | forbidden | not authori[sz]ed | insufficient ?privilege | eacces
            login failed | (invalid|incorrect|expired|bad|wrong|missing)[ _]?(\w+ ){0,3}(password|credential|token)
            invalid[ _]?(grant|client|api[ _]key|accesskey) | (token|password|credentials?) (\w+ ){0,4}(expired|invalid)
            no ?credentials | locate credentials | no password supplied | no pg_hba | signaturedoesnotmatch
            permissionerror | must be owner | host key verification | (\w*error|status|code|http|response)\W+40[13]\b
            """,
    ),
    (
        "connection",
        r"""
            refused | econn(refused|reset|aborted) | e(host|net)unreach | enotfound | eai_again | etimedout
            (could ?n.?t|can.?n?.?t|unable to|failed to) (connect|establish|resolve host|reach|translate host)
            connect(ion)? ?(error|exception|reset|closed|aborted|lost|failed|failure|timed out|timeout|attempt)
            connection to .{1,200} (failed|timed out) | name or service not known | name ?resolution | unknown ?host
            no such host | no route to host | unreachable | not reachable | nodename nor | getaddrinfo | gaierror
            closed the connection | lost connection | gone away | broken ?pipe | communications link failure
            terminating connection | database system is | service ?unavailable | bad gateway | gateway time-?out
            (\w*error|status|code|http|response)\W+50[234]\b | ssl ?(error|handshake|syscall)
            certificate verify failed | (cannot|could not|can't) be reached
            no resolvable | out of available brokers | all brokers? (\w+ ){0,2}down | broker transport failure
            empty reply from server | remote ?disconnected | socket hang up | endpointconnection | nobrokersavailable
            """,
    ),
    ("timeout", r"timed[ _-]?out | \w*timeout(error|exception|expired)?\b(?![=_]) | deadline[ _]?exceeded"),
    (
        "missing_object",
        r"""
            does ?n.?t exist | does not exist | \w*not[ _]?found | no ?such(?!element|method)
            (cannot|could not|can't) (be found|find)
            no package called | unknown[ _]?topic | undefined columns
            no module named | enoent | undefined(table|column|function) | unknown (table|column|database)
            invalid (identifier|object name) | unresolved_column | cannot be resolved | isn't defined
            unrecognized name | no matching distribution
            unable to (find|locate|access jarfile) | (\w*error|status|code|http|response)\W+404\b
            errimagepull | imagepullbackoff | cannotpullcontainer | failed to pull image
            """,
    ),
    (
        "data",
        r"""
            duplicate (key|entry|row) | violat | constraint | integrityerror | dataerror | invalid input | out of range
            invalid (literal|byte sequence|date|value) | could not convert | cannot be cast | malformed | numberformat
            (json|unicode)(de|en)codeerror | parsererror | emptydataerror | validationerror | division by zero
            divide_by_zero | value too long | is not recognized | does not match format
            (extra|missing) data | schema (mismatch|does not match) | corrupt | (no|zero|0) (rows|records)
            datetimeparse
            row ?count | (below|above) (the )?(minimum|maximum|threshold) | is empty | null values | stale\b
            """,
    ),
    (
        "code",
        r"""
            syntax[ _]error | compilation (error|failed) | parse error | unbound variable | is not a function
            is not defined | undefined (method|variable|reference) | assertion ?(error|failed) | importerror
            segmentation fault | sigsegv | nil pointer | stackoverflow | unrecognized (argument|option)
            """,
    ),
]


def _compile_phrases(phrases: str) -> re.Pattern[str]:
    """Checks the word boundary after the first letter, so that the regex engine can skip to that letter."""
    alternatives = []
    for phrase in re.split(r" \| |\n\s*", phrases.strip()):
        first_group = re.match(r"\(([^()]+)\)(.*)", phrase)
        for text in [start + first_group[2] for start in first_group[1].split("|")] if first_group else [phrase]:
            alternatives.append(text[3:] if text.startswith(r"\w*") else f"{text[0]}(?<![a-z0-9].){text[1:]}")
    tails_by_letter = defaultdict(list)
    for text in alternatives:
        tails_by_letter[text[0]].append(text[1:])
    return re.compile("|".join(f"{letter}(?:{'|'.join(tails)})" for letter, tails in tails_by_letter.items()))


_PATTERNS = [(category, _compile_phrases(phrases)) for category, phrases in _PHRASES]
_QUOTED_NAME = re.compile(r"""["'`](?<!': ['"])[\w./:-]++["'`]|(?<=table )\w++\.[\w.]++""")


def classify_message(text: str) -> Category:
    return match_category(text)[0]


def match_category(text: str) -> tuple[Category, int]:
    """Returns the category, and the offset in `text` of the phrase that shows it."""
    text = text.lower()
    # A table can be named "quota" or "timeout". Replacing names does not change offsets.
    text = _QUOTED_NAME.sub(lambda match: "#" * len(match[0]), text)
    for category, pattern in _PATTERNS:
        if match := pattern.search(text):
            return category, match.start()
    return "unknown", 0
