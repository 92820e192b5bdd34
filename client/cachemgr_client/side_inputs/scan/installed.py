"""What a step takes from installed packages beyond the rules: variables, and functions that return the time.

Only the wall clock counts, and only where it flows into what the function returns: a library's timeouts and
timers say nothing of its result. The search is short, and gives up quietly.
"""

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from cachemgr_client.side_inputs.scan import rules, things
from cachemgr_client.side_inputs.scan.reach import Reach, reach_of
from cachemgr_client.side_inputs.scan.rules import Source

_MAX_OBJECTS = 1000
_MAX_VISITS = 5000
_NUMBERS = (bool, int, float, type(None))
_WORDS = frozenset({"now", "utcnow", "today", "time", "time_ns", "strftime", "localtime", "gmtime"})


def sources_in_libraries(reach: Reach) -> dict[str, Source]:
    found = {}
    for name, thing in _named(reach):
        function = thing.__func__ if type(thing) in (types.MethodType, classmethod, staticmethod) else thing
        if type(function) is types.FunctionType and (source := _returned_by(function)):
            found[name] = source if source == rules.TODAY else Source(rules.CLOCK, name)
    return found


def variables_in_libraries(reach: Reach) -> list[str]:
    """Those that a script may well change, such as a set of stop words or a limit."""
    return [
        name
        for name, thing in _named(reach)
        if "._" not in name
        and (
            type(thing) in (list, set, dict)
            or (type(thing) in _NUMBERS and name.rpartition(".")[2].isupper())
        )
    ]


def _named(reach: Reach) -> Iterator[tuple[str, Any]]:
    """What the code may take from the installed modules and classes that it holds."""
    waiting = [(name, each) for each in reach.objects.values() if (name := things.library_name(each))]
    seen = set()
    while waiting:
        name, thing = waiting.pop()
        home = thing.__name__ if issubclass(type(thing), types.ModuleType) else name
        if home.partition(".")[0] in sys.stdlib_module_names or home.startswith("cachemgr"):
            continue
        yield name, thing
        if issubclass(type(thing), types.ModuleType | type) and id(thing) not in seen:
            seen.add(id(thing))
            members = vars(thing)
            waiting += ((f"{name}.{word}", members[word]) for word in sorted(reach.words & members.keys()))


@functools.lru_cache(maxsize=1024)
def _returned_by(function: types.FunctionType) -> Source | None:
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or package in rules.KNOWN:
        return None
    with things.following(package):
        reach = reach_of(function, most=_MAX_OBJECTS)
        if reach.libraries.isdisjoint(("time", "datetime")) or reach.words.isdisjoint(_WORDS):
            return None
        from cachemgr_client.side_inputs.scan.flow import Flow

        try:
            returned = Flow(function, visits=_MAX_VISITS).returned
        except Exception:
            return None
    clocks = (each for each in returned if each.kind == rules.CLOCK and each.name.split(".")[-1] in _WORDS)
    return min(clocks, default=rules.TODAY if rules.TODAY in returned else None)
