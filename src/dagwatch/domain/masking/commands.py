"""Finds passwords in the short flags of command lines and argument lists. `bindings` finds the long flags."""

import re
from collections.abc import Iterator

from dagwatch.domain.masking.spans import Span
from dagwatch.domain.masking.values import is_placeholder, read_value

# Separates two arguments, in a shell or in a list.
_SEPARATOR = r"""(?:["'],\s{0,80}|[ \t]{1,9}(?:\\\r?\n\s{0,80})?)"""
_USER = r"""["']?[^\s"':%,]{0,100}"""


def _build_flag_pattern(flag: str) -> str:
    return rf"{flag}(?:{_SEPARATOR}|=)?+"


# By program, the text that precedes its password.
_PASSWORD_PREFIXES = {
    # A separate argument after -p is the name of the database.
    "mysql mysqldump mysqladmin mysqlimport mysqlsh mariadb 7z 7za unrar": r"""-p(?!["'],)""",
    "login mongo mongosh mongodump mongorestore mongoexport mongoimport beeline cqlsh cypher-shell hdbsql "
    "rabbitmqadmin": _build_flag_pattern("-p"),
    "sqlcmd bcp isql osql tsql zip unzip mosquitto_pub mosquitto_sub": _build_flag_pattern("-P"),
    # Later flags belong to the command that sshpass runs.
    "sshpass": rf"""(?:(?<=sshpass )|(?<=sshpass["'], ["'])){_build_flag_pattern("-p")}""",
    "redis-cli": _build_flag_pattern("-a"),
    "ldapsearch ldapmodify ldapadd vsql": _build_flag_pattern("-w"),
    "openssl": rf"-[kK]{_SEPARATOR}",
    "curl": rf"""{_build_flag_pattern("(?:-[a-zA-Z]{0,4}[uU]|--(?:proxy-)?user)")}{_USER}:""",
    "lftp": rf"{_build_flag_pattern('-u')}{_USER},",
    "smbclient": rf"{_build_flag_pattern('-U')}{_USER}%",
    "htpasswd": r"-\w{0,3}b\w{0,3} (?:\S{1,200} ){1,2}(?=\S{1,200}(?:\n|\Z))",
    "convertto-securestring": r"""(?:-String )?(?=["'].{1,200} -AsPlainText)""",
    "logon": r"[\w.-]{1,100}/\w{1,60}, ?",
    "sqlplus sqlldr expdp impdp": r"\w{1,60}/(?=[^\s/@]{1,100}(?:\s|\Z))",
}
_PATTERNS = {
    program: re.compile(rf"""(?<=[\s"'])(?:{prefix})""")
    for programs, prefix in _PASSWORD_PREFIXES.items()
    for program in programs.split()
}
_PROGRAM = re.compile(rf"""({"|".join(_PATTERNS)})(?:\.exe)?(?=[ "'])""")
# A command continues on the next line after a backslash, or after the comma of a list.
_ARGUMENTS = re.compile(r"(?:[^\n|&;\]]++|;(?! )|(?<=[,\\])\n|(?<=[,\\]\r)\n|(?<! )[|&]|\](?=\w))*+")
# In any program, -p directly after a user name is a password, unless it is a port or a path.
_USER_AND_PASSWORD = re.compile(
    rf"""-[uU]{_SEPARATOR}["']?[\w.@-]{{1,100}}{_SEPARATOR}["']?-[pP]{_SEPARATOR}(?!["']?(?:[\d:.]+(?![^\s"'])|/))"""
)
# Other forms in which only the position identifies a password. Each has a keyword that is cheap to search for.
_POSITIONAL_PASSWORDS = {
    "vault login": re.compile(r"""vault login ["']?([^\s"'=]+)(?![^\s"'])"""),
    "/user:": re.compile(r"/user:\S{1,100} (?!/)(\S+)"),
    "user.info": re.compile(r"""user\.info["']? ?[=:] ?["']?[^\s:]{1,100}:([^\s"']+)"""),
    # A line of .pgpass, on the usual ports of PostgreSQL and Redshift.
    ":543": re.compile(r""":543\d:[\w*-]{1,63}:[\w*.@-]{1,63}:([^\s"']+)"""),
    "echo ": re.compile(r"""echo (?:-n )?["']?([^\s"'|]{1,300})["']? ?\|(?=[^|\n]{0,200}(?:-stdin|sudo -S|kinit))"""),
}


def find_command_secrets(text: str, lowercase_text: str) -> Iterator[Span]:
    spans: list[Span] = []
    for keyword, pattern in _POSITIONAL_PASSWORDS.items():
        if keyword in text:
            spans += [match.span(1) for match in pattern.finditer(text)]
    if "-" in text or "/" in text:
        spans += _read_values(text, _USER_AND_PASSWORD, 0, len(text))
        searched_until: dict[str, int] = {}
        for program in _PROGRAM.finditer(lowercase_text):
            name, start = program[1], program.start()
            if start >= searched_until.get(name, 0) and not text[start - 1 : start].isalnum():
                arguments = _ARGUMENTS.match(text, program.end())
                assert arguments
                spans += _read_values(text, _PATTERNS[name], *arguments.span())
                searched_until[name] = arguments.end()
    return (span for span in spans if not is_placeholder(value := text[slice(*span)]) and not value.startswith("-"))


def _read_values(text: str, prefix_pattern: re.Pattern[str], position: int, end: int) -> Iterator[Span]:
    while prefix := prefix_pattern.search(text, position, end):
        span = read_value(text, prefix.end())
        position = max(span[1], prefix.end())
        yield span
