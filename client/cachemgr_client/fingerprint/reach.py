"""What a walk has reached so far.

Each function, class and module is a unit, which others refer to by a label. Recursion then needs no special
care, and a change is explained by the one unit that holds it.
"""

import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cachemgr_client.declared import Declared, OpOptions

from . import modules
from .bytecode import Reading
from .fills import Before, Earlier
from .kinds import Kind, kind_of
from .rules import Rule
from .tokens import MISSING, Node, Obstacle, Scope, Token, Unfingerprintable
from .watch import Watch

PYTHON = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"
MAX_UNITS = 100_000
_MEMO_TYPES = (type(None), dict, list, set, threading.local)


class Unit:
    def __init__(self, thing: Any, label: str, name: str, scope: Scope, parent: "Unit | None") -> None:
        self.thing = thing
        self.label = label
        self.name = name
        self.scope = scope
        self.parent = parent
        self.file = ""
        self.written = False  # by the user, and not made by a library
        self.code: Token = None  # its own code, without the values that it reaches
        self.workings: Token = None  # what a library derived from a class's code and values
        self.tokens: list[Token] = []  # all that counts
        self.data: list[tuple[str, Token]] = []  # what still counts under a version
        self.values: dict[str, Token] = {}  # by the names that an explanation uses


class Reach:
    def __init__(
        self, watch: Watch | None, on_path: Callable[[Any], str] | None, sees: frozenset[str]
    ) -> None:
        self.watch = watch
        self.on_path = on_path
        self.sees = sees
        self.root = Unit(None, "", "", Scope(None, frozenset()), None)
        self.current = self.root
        self.units: dict[tuple[int, Scope], Unit] = {}
        self.words: set[str] = set()
        self.finished = False  # what is encoded after that is only being compared
        self.writes = False
        self.imported = False
        self.costs_money = False
        self.connects = False
        self.limits = False
        self.signs_in = False  # a global has been left out as a credential
        self.packages: dict[str, str] = {}
        self.classes: dict[str, type] = {}
        self.libraries: set[str] = set()
        self.files: set[str | None] = set()  # of the user's modules; None for a notebook
        self.codes: set[CodeType] = set()
        self.lazy: dict[int, type] = {}  # classes with cached properties, of which an instance is reached
        self.before: dict[int, Before] = {}  # by the id of an object that may fill a cache
        self.earlier: Mapping[int, Earlier] = {}  # objects are read as if these fills had not happened
        self.quoted: list[tuple[Unit, dict[str, Any], str]] = []  # types named in text, and by whom
        self.instances: dict[int, tuple[object, str]] = {}  # by class: the first reached, and its name
        self.instance_ids: set[int] = set()
        self.memo_like: dict[str, bool] = {}  # by ignored name: whether it could be filled from a file
        self.memos: dict[int, Any] = {}
        self.ignored_in: dict[int, frozenset[str]] = {}  # by memo
        self.declared: dict[int, OpOptions] = {}
        self.obstacle: Obstacle | None = None
        self._queue: deque[Unit] = deque()
        self._labels: dict[Scope, Counter[str]] = {}
        self._scopes: dict[object, Scope] = {(None, frozenset()): self.root.scope}
        self._identities: dict[int, tuple[int, object]] = {}

    def ignore(self, name: str, value: object) -> None:
        fillable = value is MISSING or issubclass(type(value), _MEMO_TYPES)
        self.memo_like[name] = self.memo_like.get(name, False) or fillable
        if rule := kind_of(type(value)).rule:
            self.meet(rule)

    def may_fill(self, value: object, kind: Kind) -> None:
        if kind.lazy:
            self.lazy[id(type(value))] = type(value)
        if not self.finished and id(value) not in self.before:
            self.before[id(value)] = Before(value, kind)

    def meet(self, rule: Rule) -> None:
        self.connects |= rule.connects
        self.limits |= rule.limits

    def refuse(self, name: str, why: str) -> None:
        """Note an obstacle. The walk goes on, since classes, memos and declarations are still wanted."""
        self.obstacle = self.obstacle or Obstacle(name, why)

    def refer(self, thing: Any, scope: Scope) -> Token:
        """The token of a function, class or module."""
        if isinstance(thing, ModuleType):
            if not modules.is_local_module(thing):
                return self.library_token((thing.__name__, ""), scope, vars(thing))
            if native := modules.native_digest(thing):
                return ("native", None if scope.version else native)
            return self.unit(vars(thing), "module", thing.__name__, scope)
        if published := modules.published_name(thing):
            if isinstance(thing, type):
                self.classes[".".join(published)] = thing
            return self.library_token(published, scope)
        if isinstance(thing, FunctionType):
            # A decorator's wrapper has taken the name of what it wraps.
            own = "__wrapped__" in vars(thing) and modules.library_of(thing.__globals__) is None
            name = thing.__code__.co_qualname if own else thing.__qualname__
            return self.unit(thing, thing.__name__, name.rpartition("<locals>.")[2], scope)
        token = self.unit(thing, thing.__qualname__, thing.__name__, scope)
        name = thing.__qualname__
        while self.classes.setdefault(name, thing) is not thing:
            name += "'"
        return token

    def unit(self, thing: Any, label: str, name: str, scope: Scope) -> Token:
        unit = self.units.get((id(thing), scope))
        if unit is None:
            if len(self.units) >= MAX_UNITS:
                raise Unfingerprintable(f"reaches more than {MAX_UNITS:,} functions and classes")
            # Labels are numbered apart under each version, whose code may change without effect.
            labels = self._labels.setdefault(self._scope(scope.version, frozenset()), Counter())
            labels[label] += 1
            unit = Unit(thing, f"{label}#{labels[label]}", name, scope, self.current)
            self.units[id(thing), scope] = unit
            self._queue.append(unit)
        return ("unit", unit.label)

    def library_token(self, name: tuple[str, str], scope: Scope, namespace: Any = None) -> Token:
        module = sys.modules.get(name[0])
        library = modules.library_of(namespace) if namespace else modules.library_named(name[0])
        self.libraries.add(name[0])
        if name[0] in ("inspect", "typing", "annotationlib"):
            self.words.add(name[1])  # it may have been imported under another name
        if scope.version:
            return ("library", name[0].partition(".")[0].lstrip("_"), name[1])
        self.use(library or {}, scope)
        if library is None:
            return ("native", name[1], modules.native_digest(module))
        # A package upgraded on disk since it was imported is told apart by what it says of itself.
        top = sys.modules.get(name[0].partition(".")[0]) if library else None
        loaded = vars(top).get("__version__") if top else None
        return ("library", *name, loaded if type(loaded) is str else None)

    def use(self, library: modules.Library, scope: Scope) -> None:
        if not scope.version:
            self.packages.update(library, python=PYTHON)

    def declaration(self, declared: Declared[..., Any], function: object, scope: Scope) -> Node:
        options = declared.options
        self.declared.setdefault(id(declared), options)
        self.costs_money |= options.keep and type(declared) is Declared
        version = (options.name or "", options.version) if options.version is not None else None
        ignore = scope.ignore | {name.rpartition(".")[2] for name in options.ignore}
        inner = self._scope(version or scope.version, ignore)
        if version is None and not options.files and not options.env:
            return Node(None, (function,), scope=inner)
        tag = ("declared", version, sorted(options.files), sorted(options.env))
        if version and isinstance(function, FunctionType) and not modules.published_name(function):
            # Its own name is part of its code. It is met under the declared one.
            name = function.__name__
            return Node(tag, (Node(self.unit(function, version[0], name, inner)),), scope=inner)
        return Node(tag, (function,), scope=inner)

    def _scope(self, version: tuple[str, str] | None, ignore: frozenset[str]) -> Scope:
        return self._scopes.setdefault((version, ignore), Scope(version, ignore))

    def loose_code(self, reading: Reading) -> Token:
        """A compiled expression. Whoever evaluates it has all their globals followed."""
        self.use({}, self.current.scope)
        return ("code", reading.digest)

    def identity(self, value: object) -> int:
        if self.current.scope.version and type(value) is not object:
            return 0  # generated methods hold sentinels, which differ between interpreters
        return self._identities.setdefault(id(value), (len(self._identities), value))[0]
