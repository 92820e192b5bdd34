"""What a step's code says about the clock, chance and the state of the process, before it runs.

`datetime.now` and `random.random` are C functions that raise no audit event, on types that cannot be
patched, and a profiler would slow every call. Nor would seeing a call tell whether its value is only
logged. So the code is read: `reach` cheaply finds what it mentions, and only then does `flow` follow
the values.
"""

import os
import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import field
from typing import Any

from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.declared import Declared
from cachemgr_client.side_inputs.scan import rules, things
from cachemgr_client.side_inputs.scan.installed import sources_in_libraries, variables_in_libraries
from cachemgr_client.side_inputs.scan.reach import Reach, reach_of
from cachemgr_client.side_inputs.scan.rules import Source
from cachemgr_client.side_inputs.scan.setters import sets_sometimes
from cachemgr_client.side_inputs.threads import unobserved

__all__ = ["CodeFacts", "may_rest_on_unobserved", "scan_code"]


@quick_dataclass(frozen=True, eq=False)
class CodeFacts:
    untracked: tuple[str, ...] = ()
    """What can reach the result and cannot be tracked, each with its call: "the clock (datetime.now)"."""
    draws: bool = False
    """It visibly draws from a shared generator that it has not seeded, so the order of its calls matters."""
    accepted: bool = False
    settings_used: set[str] = field(default_factory=set)
    """Named as in `ambient.settings`. Watches add to them, since a loader reads an option only once."""
    may_set: tuple[str, ...] = ()
    """Settings that must be read beforehand, in case it changes them."""
    sets_sometimes: bool = False
    """It may set an option in only some of its calls, so their order matters."""
    jitter: frozenset[str] = frozenset()
    """Shared generators whose numbers can only reach a wait or a log."""
    seeds_first: frozenset[str] = frozenset()
    """Shared generators that it may seed, and does not draw from beforehand."""
    seeds_always: frozenset[str] = frozenset()
    """Those that it seeds before every draw that the scan can see."""
    seeds_surely: frozenset[str] = frozenset()
    """Those that it seeds on every path."""
    seeds_untapped: frozenset[str] = frozenset()
    """Those that it may seed unseen, and so leave by chance in the very state in which it found them."""
    rewinds: frozenset[str] = frozenset()
    """Shared generators that it may use and yet leave as they were."""
    judged: frozenset[Hashable] = frozenset()
    """The files and lines of the sources that the scan has judged."""


def scan_code(function: Any, *, accepted: bool, given: Sequence[Any] = ()) -> CodeFacts:
    """`accepted`: the step declares keep, ttl or version.

    `given` are the functions and classes among its arguments or records, which it may use in any way.
    """
    while issubclass(type(function), Declared):
        function = function.function
    with unobserved():
        reach = reach_of(function, *given)
        found = _follow(function, given, reach)
    kinds = {kind: {source.name for source in found.reaching if source.kind == kind} for kind in rules.KINDS}
    untracked = {str(source) for source in found.reaching if source.kind in rules.UNTRACKED}
    untracked.update(_untapped(reach))
    readings = kinds[rules.READING] | {name for name, package in rules.SETTINGS if reach.names(package)}
    for word in reach.words & rules.OPTIONAL_PACKAGES.keys():
        readings.update(f"the version of {package}" for package in rules.OPTIONAL_PACKAGES[word])
    may_set = tuple(name for name, package in rules.PRINTING if reach.names(package))
    readings.update(may_set if reach.words & rules.NAME_PRINT_OPTIONS else ())
    readings.update(f"the variable {name}" for name in variables_in_libraries(reach))
    if kinds[rules.HASH] and sys.flags.hash_randomization and not _hash_seed_is_fixed():
        untracked |= kinds[rules.HASH]
    elif kinds[rules.HASH]:
        readings.add("the hash seed")
    drawn = kinds[rules.DRAW] & found.drawn_unseeded
    return CodeFacts(
        untracked=tuple(sorted(untracked)),
        draws=bool(drawn),
        accepted=accepted,
        settings_used=readings,
        may_set=may_set,
        sets_sometimes=not accepted and sets_sometimes(reach),
        jitter=_jitter(reach, found.drawn_unseeded, kinds[rules.DRAW]),
        seeds_first=found.seeds_first,
        seeds_always=found.seeds_always,
        seeds_surely=found.seeds_surely,
        seeds_untapped=found.seeds_first & _seeded_by_name(reach),
        rewinds=frozenset(drawn if reach.words & {"getstate", "get_state", "get_rng_state"} else ()),
        judged=found.lines,
    )


@quick_dataclass(frozen=True)
class _Found:
    reaching: frozenset[Source]
    drawn_unseeded: frozenset[str]
    seeds_first: frozenset[str] = frozenset()
    seeds_always: frozenset[str] = frozenset()
    seeds_surely: frozenset[str] = frozenset()
    lines: frozenset[Hashable] = frozenset()


def _follow(function: Any, given: Sequence[Any], reach: Reach) -> _Found:
    more = sources_in_libraries(reach)
    mentioned = _mentioned(reach) | frozenset(more.values())
    everything = _Found(mentioned, frozenset(each.name for each in mentioned if each.kind == rules.DRAW))
    if not mentioned and not any("seed" in word for word in reach.words):
        return everything
    from cachemgr_client.side_inputs.scan.flow import Flow

    try:
        flow = Flow(function, given, more)
    except Exception:  # too long, too deep, or a later Python's instructions: all that is mentioned counts
        return everything
    drawn = {source.name for source in flow.met if source.kind == rules.DRAW}
    always = (flow.seeded | (flow.seeds & drawn)) - flow.drawn_unseeded
    first = frozenset(flow.seeds - flow.seeds_late)
    return _Found(
        flow.heap.escaped,
        frozenset(flow.drawn_unseeded),
        first,
        always,
        always & flow.seeded,
        frozenset(flow.lines),
    )


def _mentioned(reach: Reach) -> frozenset[Source]:
    by_name = rules.CALLS | rules.ATTRIBUTES | {name: rule[0] for name, rule in rules.UNLESS_GIVEN.items()}
    packages = {rules.ALIASES.get(name, name) for name in reach.libraries} | {"builtins"}
    found = {
        source
        for name, source in by_name.items()
        if name.rpartition(".")[2] in reach.words
        and ((package := name.partition(".")[0]) in packages or reach.names(package))
    }
    for generator in rules.GENERATORS:
        if reach.names(generator.partition(".")[0]) and generator.rpartition(".")[2] in reach.words:
            found.add(Source(rules.DRAW, generator))
    if any(map(reach.names, rules.READ_WORDS_AS_TIMES)):
        found.update(Source(rules.CLOCK, f'"{word}"') for word in rules.TIME_WORDS & reach.texts)
    if reach.words & rules.RUNS_SQL:
        found.update(filter(None, map(rules.source_in_sql, reach.texts)))
    return frozenset(found)


def _seeded_by_name(reach: Reach) -> set[str]:
    held = set(map(things.library_name, reach.objects.values()))
    return {name for name in rules.GENERATORS if name == "torch" or f"{name}.seed" in held}


def _untapped(reach: Reach) -> Iterator[str]:
    """A function that runs SQL is tapped in its module, and not under a name that was bound beforehand."""
    for name in rules.RUN_DUCKDB if "duckdb" in sys.modules else ():
        function = getattr(sys.modules["duckdb"], name, None)
        if function and id(getattr(function, "__wrapped__", function)) in reach.objects:
            yield f"duckdb.{name}, imported by name"


def _jitter(reach: Reach, drawn: frozenset[str], reaching: set[str]) -> frozenset[str]:
    """A generator that has moved does not say who drew, so no other drawer may be within reach."""
    others = reach.libraries - sys.stdlib_module_names - rules.RETRIES - rules.NEVER_DRAW
    jitter = drawn - reaching
    if others or reach.words & rules.MAY_DRAW:
        jitter -= {"numpy.random", "torch"}
    return frozenset(jitter - {"random"} if others - rules.DRAW_FROM_NUMPY else jitter)


def _hash_seed_is_fixed() -> bool:
    with unobserved():
        return not sys.flags.ignore_environment and os.environ.get("PYTHONHASHSEED", "").isdigit()


def may_rest_on_unobserved(function: Any) -> bool:
    """Whether an item that release 0.1 stored for this step may rest on something that it could not see."""
    while issubclass(type(function), Declared):
        function = function.function
    with unobserved():
        reach = reach_of(function)
    unloaded = {name for name in rules.NATIVE_READERS if reach.names(name)}
    if (
        (reach.libraries | unloaded)
        - (sys.stdlib_module_names - rules.UNOBSERVED_STANDARD)
        - rules.SEEN_WHOLE
    ):
        return True
    facts = scan_code(function, accepted=False)
    return bool(
        facts.untracked
        or facts.settings_used
        or facts.draws
        or facts.seeds_first
        or reach.words & rules.UNSEEN
    )
