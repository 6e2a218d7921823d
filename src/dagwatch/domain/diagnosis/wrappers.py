"""Recognizes wrappers: messages that say that something failed, and not why."""

import re

from dagwatch.domain.diagnosis.categories import classify_message
from dagwatch.domain.diagnosis.model import Finding
from dagwatch.domain.diagnosis.normalization import normalize_message

EXCEPTION_PREFIX = re.compile(r"(?:[\w$<>]+\.)*+([A-Z][\w$]*+|(?<=\.)\w++)(?:: ?|$)")

# These quote a command, a name or a specification, whose words must not be mistaken for a cause.
_KNOWN_WRAPPER = re.compile(
    r"""
      (?:bash|dbt|shell)\ command\ failed | ssh\ operator\ error:\ exit | docker\ container\ failed
    | service\ did\ not\ complete | command\ .*\ (?:returned\ non-zero|died\ with) | command\ (?:failed|exited)\b
    | process\ returned\ non-zero | pod\ (?!event)\S+\ (?:returned\ a\ failure|failed) | pod\ launching\ failed
    | pod\ took\ too\ long
    | kubernetes\ job\ \S+\ is\ failed | cannot\ execute[:\ ] | (?:spark|yarn)\ application\ \S+\ (?:failed|ended)
    | error\ :\ driver\ | (?:\S+|job\ run|databricks\ job)\ failed\ with\ (?:terminal\ )?state | task\ failed\.\ final
    | this\ task\ is\ not\ in\ success\ state | error\ in\ (?:task\ execution|glue\ job) | exiting\ job\b
    | dbt\ invocation\ (?:completed|did\ not) | job\ run\ \d+\ has\ (?:failed|been) | trigger\ fail
    | an\ error\ occurred\ while\ calling\  | an\ exception\ was\ thrown\ from\ the\ python\ worker
    | failed\ to\ execute\ job\  | (?:the\ )?executor\ .*\ report | waiter\ \w+\ failed | retryerror\[
    | (?:some\ of\ )?the\ external\ (?:dag|task) | .*\(\d+\ sub-exceptions?\)$
    """,
    re.VERBOSE,
)
_OUTCOME = re.compile(
    r"""\b(?:
        fail(?:ed|ure|s)? | unsuccessful\w* | errored | aborted | non-?zero | exit(?:ed)?\b | return(?:ed)?[\ _]?code
      | (?:did\ not|didn't)\ (?:succeed|complete|finish) | not\ success | (?:state|status)\W+(?:\w+\W+)?(?:error|dead)
      | with\ (?:\w+\ )?errors?
      | went\ wrong | abnormal\w* | crashed | died | gave\ up | (?:ended|finished|stopped)\ (?:with|in)
      | terminated | returned\ -?\d+ | (?:see|check)\ (?:\w+\ ){0,3}(?:logs?|output|above) | rc=
    )\b""",
    re.VERBOSE,
)
_EXECUTION_UNIT = re.compile(
    r"""\b(?:
        job|task|run|step|stage|pod|container|(?:sub)?process|command|script|pipeline|workflow|execution|application
      | batch|build|notebook|sync|allocation|invocation|operation|program|exit(?:ed)?|state|status|logs?|code
      | unit|worker|runner|driver|result|returned|rc
    )s?\b""",
    re.VERBOSE,
)
_REASON = re.compile(r"(?:fail\w*|error|reason|message)[^:]{0,80}: +(.*)|\b(?:because|due to) (.*)")
_QUOTED_ERROR = re.compile(
    r"""['"](?:error|Error|ErrorMessage|message|state_message|reason)['"]: (['"])((?:\\.|(?!\1)[^\\])++)\1"""
)
_APPENDED_ERROR = re.compile(
    r"(?:with the error|unhandled error:|with errors:|error output:|stderr:"
    r"|Reason:|Message:|Diagnostics:|State: FAILED -) (.+)"
)
_GENERIC_WORD = re.compile(
    r"""\d+|.|a(?:bove|fter|irflow|n|nd|re|s|t|ttempts?)|b(?:ash|een|y)|c(?:annot|heck|ode|ommand|omplete|ould)|dag|data
    |dbt|details|during|empty|ended|errors?|exception|execut(?:e|ion)|exit(?:ed)?|expected|externally|fail(?:ed|ure|s)?
    |fatal|files?|finished|for|found|from|got|has|id|in|input|instance|invalid|invocation|is|job|killed|logs?|manually
    |marked|missing|more|no|non|none|not|occurred|of|on|out|output|pid|process|raised|received|records?|request|response
    |results?|return(?:ed|code)?|rows?|run|script|seconds?|see|set|sig(?:abrt|kill|nal|segv|term)|something|state|status
    |count|quality|tests?|too|validation|subprocess|task|terminated|the|this|timed|timeout|to|unexpected|unknown
    |up|value|was|went|with|wrong|zero""",
    re.VERBOSE,
)


def remove_exception_name(text: str) -> str:
    prefix = EXCEPTION_PREFIX.match(text)
    return text[prefix.end() :].strip() if prefix else text


def count_specific_words(text: str) -> int:
    return sum(not _GENERIC_WORD.fullmatch(word) for word in normalize_message(text).split())


def is_known_wrapper(text: str) -> bool:
    return bool(_KNOWN_WRAPPER.match(remove_exception_name(text).lower()) or _KNOWN_WRAPPER.match(text.lower()))


def is_wrapper(text: str) -> bool:
    """An unknown message is a wrapper if it reports the outcome of a job or process, and gives no reason."""
    if is_known_wrapper(text):
        return True
    message = remove_exception_name(text).lower()
    if not _OUTCOME.search(message) or classify_message(text) != "unknown":
        return False
    if reason := _REASON.search(message):
        reason_text = reason[1] or reason[2] or ""
        if count_specific_words(reason_text) > 1 and not _OUTCOME.search(reason_text):
            return False
    return bool(_EXECUTION_UNIT.search(message)) or count_specific_words(message) <= 3


def extract_wrapped_error(wrapper: Finding, line_text: str) -> Finding | None:
    """Returns the error that a wrapper quotes, as those of Databricks, Glue, ECS and Cosmos do."""
    quoted_texts = [match[2] for match in _QUOTED_ERROR.finditer(line_text)]
    quoted_texts += _APPENDED_ERROR.findall(line_text)
    messages = [text.replace("\\n", " ").replace("\\'", "'").strip() for text in quoted_texts]
    messages = [text for text in messages if count_specific_words(text) and not is_wrapper(text)]
    if not messages:
        return None
    text = min(messages, key=lambda message: classify_message(message) == "unknown")
    return Finding(wrapper.index, text, wrapper.related_indexes)
