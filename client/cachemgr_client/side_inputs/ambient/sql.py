"""What the text of a query says, for DuckDB and SQLite."""

import re
from typing import NamedTuple

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|[^\W\d]\w*|[(),;]""", re.DOTALL)
_CLOCK_WORDS = frozenset({"current_timestamp", "current_date", "current_time", "localtimestamp", "localtime"})
_CLOCK_CALLS = frozenset(
    """now today ago get_current_timestamp get_current_time transaction_timestamp current_localtime
    current_localtimestamp""".split()  # noqa: SIM905
)
_RANDOM_CALLS = frozenset({"random", "randomblob", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"})
# SQLite's take 'now' for a time, and mean it when they are given none.
_TIME_CALLS = frozenset({"date", "time", "datetime", "julianday", "unixepoch", "strftime", "timediff"})
_MAY_VARY = re.compile(r"(?i)now|today|current_|localtime|random|uuid|sample|(ago|age|strftime)\s*\(|\(\s*\)")
_SEEDED_SAMPLE = re.compile(r"(?i)\brepeatable\b|\(\s*(system|bernoulli|reservoir)\s*,\s*\d+\s*\)")
_CHANGES = frozenset(
    """create insert update delete drop alter truncate merge attach detach use set reset import
    prepare""".split()  # noqa: SIM905
)


class Varying(NamedTuple):
    is_clock: bool
    call: str

    def describe(self) -> str:
        return f"{'the clock' if self.is_clock else 'unseeded randomness'} (SQL's {self.call})"


def _tokens(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if not token.startswith(("--", "/*"))]


def may_vary(function: str) -> bool:
    return any(function.lower() in names for names in (_CLOCK_WORDS, _RANDOM_CALLS, _TIME_CALLS))


def varying(text: str) -> Varying | None:
    """The first use of the clock or of chance."""
    if not _MAY_VARY.search(text):
        return None
    tokens = [token.lower() for token in _tokens(text)]
    for at, token in enumerate(tokens):
        if token in _CLOCK_WORDS:
            return Varying(True, token)
        if token == "tablesample" or tokens[at : at + 2] == ["using", "sample"]:
            if not _SEEDED_SAMPLE.search(text):
                return Varying(False, "sample")
        elif tokens[at + 1 : at + 2] == ["("]:
            if token in _CLOCK_CALLS or token in _RANDOM_CALLS:
                return Varying(token in _CLOCK_CALLS, f"{token}()")
            if token == "age" and len(_arguments(tokens, at + 2)) == 1:
                return Varying(True, "age()")
            if token in _TIME_CALLS and _means_now(token, _arguments(tokens, at + 2), text):
                return Varying(True, f"{token}('now')")
    return None


def _arguments(tokens: list[str], start: int) -> list[list[str]]:
    arguments: list[list[str]] = [[]]
    depth = 0
    for token in tokens[start:]:
        depth += (token == "(") - (token == ")")
        if depth < 0:
            break
        if token == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments


def _means_now(function: str, arguments: list[list[str]], text: str) -> bool:
    if ["'now'"] in arguments:
        return True
    if function == "strftime":
        return len(arguments) == 1
    return arguments == [[]] and bool(re.search(rf"(?i)\b{function}\s*\(\s*\)", text))


def names_in(text: str) -> set[str]:
    """All that may name a table. DuckDB takes a quoted name for one too."""
    return {token.strip("\"'") for token in _tokens(text)} - set("(),;")


def changes_something(text: str) -> bool:
    tokens = [";", *(token.lower() for token in _tokens(text))]
    for statement in " ".join(token for token in tokens if token[0] not in "'\"").split(";"):
        words = statement.split()
        if words and words[0] in _CHANGES:
            return True
        if words[:1] == ["copy"] and "to" not in words:
            return True
        if words[:1] == ["with"] and not {"insert", "update", "delete"}.isdisjoint(words):
            return True
    return False
