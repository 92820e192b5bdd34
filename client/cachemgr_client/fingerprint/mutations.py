"""The changes to captured variables that can be read from bytecode, before anything has run.

This only spares the runner a surprise: what it misses is found by comparing values after the call.
"""

import collections
import dis
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from . import modules
from .attributes import attribute_of
from .bytecode import read_code
from .kinds import kind_of, process_global
from .reach import Unit
from .tokens import MISSING

ITEM, CALL = "[]", "()"
_MUTATORS = frozenset(
    """append appendleft extend extendleft insert add update pop popleft popitem setdefault remove discard
    clear sort reverse rotate subtract move_to_end difference_update intersection_update
    symmetric_difference_update""".split()  # noqa: SIM905
)
_ALTERING = _MUTATORS | frozenset(
    "setattr setitem __setitem__ iadd ior iconcat heappop shuffle next".split()  # noqa: SIM905
)
_CONTAINERS = (list, dict, set, bytearray, collections.deque)
_ALWAYS_CALLED = {"__call__", "__getitem__", "__contains__", "__missing__", "__getattr__", "__enter__"}
_SAMPLED = 64
_STORES = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"}
_UNWATCHED = {"opaque", "ruled", "obstacle", "context variable"}

Path = tuple[str, ...]


class Use(NamedTuple):
    """`TABLE["a"].append` is a load, with the path ("TABLE", ITEM, "append")."""

    is_global: bool
    path: Path
    stores: bool


def uses_in(code: CodeType, outer: frozenset[str], *, nested: bool = True) -> Iterator[Use]:
    """What the code, and that nested in it, does with globals and with the variables named in `outer`."""
    # An expression begins where the one that it extends does, and ends later.
    begun: dict[object, list[tuple[Any, Use]]] = collections.defaultdict(list)
    last: Use | None = None
    sliced = False
    defined = {constant.co_name for constant in code.co_consts if isinstance(constant, CodeType)}
    aliases: dict[str, Use] = {}
    for step in dis.get_instructions(code):
        name, place = step.opname, step.positions
        if name in ("EXTENDED_ARG", "PUSH_NULL", "PRECALL", "KW_NAMES") or place is None:
            continue
        start, end = (place.lineno, place.col_offset), (place.end_lineno or 0, place.end_col_offset or 0)
        inner = next((use for stop, use in reversed(begun[start]) if stop < end), None)
        use, stores = None, name.startswith(("STORE", "DELETE"))
        if name.startswith(("STORE_FAST", "STORE_NAME")):
            target = step.argval[0] if isinstance(step.argval, tuple) else step.argval
            aliases.pop(target, None)
            if last and target not in defined:
                aliases[target] = last
        if name == "LOAD_NAME" and step.argval in aliases:
            use = aliases[step.argval]
        elif name.endswith(("_GLOBAL", "LOAD_NAME")):
            use = Use(True, (step.argval,), stores)
        elif "LOAD_FAST" in name or name.endswith("_DEREF"):
            # An instruction that loads two variables has the position of the first.
            *first, variable = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            if first and not stores and (first[0] in outer or first[0] in aliases):
                begun[start].append((end, aliases.get(first[0]) or Use(False, (first[0],), False)))
            if variable in aliases:
                use = aliases[variable]
            elif variable in outer:
                use = Use(False, (variable,), stores and name.endswith("_DEREF"))
        elif name in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR") and (base := last or inner):
            use = Use(base.is_global, (*base.path, step.argval), stores)
        elif (name in _STORES or name == "BINARY_SUBSCR" or step.argrepr == "[]") and inner:
            use = Use(inner.is_global, (*inner.path, CALL if sliced and not stores else ITEM), stores)
        elif name == "BINARY_SLICE" and inner:  # a slice is a new value, as the result of a call is
            use = Use(inner.is_global, (*inner.path, CALL), False)
        elif name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") and inner:
            if inner.path[1:][-1:] == ("get",):
                use = Use(inner.is_global, (*inner.path[:-1], ITEM), False)
            elif name == "CALL" and not step.arg:  # as of a loader
                use = Use(inner.is_global, (*inner.path, CALL), False)
            else:
                begun[start].clear()
        sliced = name == "BUILD_SLICE" or type(step.argval) is slice
        last = use if use and not use.stores else None
        if last and not isinstance(step.argval, tuple):
            begun[start].append((end, last))
        if use:
            yield use
    for constant in code.co_consts if nested else ():
        if isinstance(constant, CodeType):
            yield from uses_in(constant, outer & set(constant.co_freevars))


def changes(value: Any, use: Use, ignore: frozenset[str] = frozenset()) -> bool:
    """Whether this use of a variable that holds `value` changes something that a fingerprint counts."""
    steps = use.path[1:]
    for at, step in enumerate(steps):
        kind, final = kind_of(type(value)), at + 1 == len(steps)
        if value is MISSING or kind.name in _UNWATCHED or step in ignore | kind.ignored:
            return False
        if process_global(value) or (isinstance(value, ModuleType) and not modules.is_local_module(value)):
            return False
        if step == CALL:
            # What a loader returns is shared by all who call it.
            return kind.name == "memo" and may_change_something(use, at + 2)
        if final and use.stores:
            return True
        if step == ITEM:
            return isinstance(value, collections.defaultdict) or _changes_an_item(value, use, at + 1, ignore)
        if isinstance(value, _CONTAINERS) and step in _MUTATORS:
            return True
        if isinstance(value, getattr(sys.modules.get("random"), "Random", ())):
            return step != "getstate"
        if step in kind.lazy:
            return may_change_something(use, at + 2)
        value = _member(value, step)
    return use.stores


def _changes_an_item(container: Any, use: Use, at: int, ignore: frozenset[str]) -> bool:
    """The first few items speak for the others."""
    base = next((base for base in (dict, list, tuple) if isinstance(container, base)), None)
    if base is None or not may_change_something(use, at + 1):
        return False
    items = list(islice(dict.values(container) if base is dict else container, _SAMPLED))
    return not items or any(changes(item, use._replace(path=use.path[at:]), ignore) for item in items)


def may_change_something(use: Use, at: int) -> bool:
    """By the steps of its path from `at` on, taken from a value that is not at hand."""
    steps = use.path[at:]
    return bool(steps) and CALL not in steps and (use.stores or steps[-1] in _MUTATORS)


def _member(owner: object, name: str) -> Any:
    """Without running a property."""
    bases = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    inherited = next((vars(base)[name] for base in bases if name in vars(base)), MISSING)
    if name in kind_of(type(owner)).slots:
        return attribute_of(owner, name)
    namespace = attribute_of(owner, "__dict__")
    return namespace.get(name, inherited) if type(namespace) is dict else inherited


def alters_something(codes: Iterable[CodeType], name: str) -> bool:
    """Whether a callable of this name, which reaches this code, may change an object in place."""
    return name.rpartition(".")[2] in _ALTERING or any(
        reading.alters or reading.words & _ALTERING for reading in map(read_code, codes)
    )


def first_changed(units: list[Unit], instances: Mapping[int, tuple[object, str]]) -> str | None:
    for unit in _called(units):
        function, ignore = unit.thing, unit.scope.ignore
        captured = _captured(function, instances)
        for use in uses_in(function.__code__, frozenset(captured)):
            root = use.path[0]
            value, name = (function.__globals__.get(root, MISSING), root) if use.is_global else captured[root]
            if root not in ignore and changes(value, use, ignore):
                return _shown(name, use)
    return None


def _shown(name: str, use: Use) -> str:
    """Up to the container that is changed."""
    names = [name]
    for step in use.path[1:]:
        if step in (ITEM, CALL) or (not use.stores and step is use.path[-1]):
            break
        names.append(step)
    return ".".join(names)


def _captured(function: FunctionType, instances: Mapping[int, tuple[object, str]]) -> dict[str, Any]:
    """The value and shown name of each of its variables that outlasts a call."""
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount]
    given = dict(zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False))
    given = {name: value for name, value in given.items() if isinstance(value, _CONTAINERS)}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    given.update((name, attribute_of(cell, "cell_contents")) for name, cell in cells)
    captured = {name: (value, name) for name, value in given.items()}
    if parameters[:1] == ("self",) and code.co_name not in ("__init__", "__post_init__"):
        owner = code.co_qualname.rpartition(".")[0]
        for instance, name in instances.values():
            bases = type(instance).__mro__
            if code.co_name not in kind_of(bases[0]).lazy and any(b.__qualname__ == owner for b in bases):
                captured.setdefault("self", (instance, name))
    return captured


def _called(units: list[Unit]) -> Iterator[Unit]:
    """The user's functions, less the methods that no called code names: a class is reached whole."""
    waiting = [unit for unit in units if unit.written and isinstance(unit.thing, FunctionType)]
    called: set[Unit] = set()
    words = {*_ALWAYS_CALLED, "__init__", "__post_init__"}
    while True:
        before = len(called)
        for unit in waiting:
            holder = unit.parent
            while holder is not None and not holder.written:
                holder = holder.parent
            if unit not in called and (holder is None or holder in called or unit.thing.__name__ in words):
                called.add(unit)
                words |= read_code(unit.thing.__code__).words
                yield unit
        if len(called) == before:
            return
