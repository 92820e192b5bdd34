"""How the instances of a class give up their state.

Classes are recognised by name, so that nothing is imported in order to test for it.
"""

import copyreg
import functools
import os
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from cachemgr_client.declared import Declared

from .attributes import lazy_functions, package_of, slots_of
from .modules import OWN_PACKAGES, library_named, published_name
from .rules import RULES, Rule

_LOCKS = {"_thread.lock", "_thread.RLock", "threading.Condition", "threading._RLock"}
_LOGGERS = {"logging.Logger", "logging.LoggerAdapter", "logging.Handler", "loguru._logger.Logger"}
_STRUCTLOG = {"structlog._config.BoundLoggerLazyProxy", "structlog._base.BoundLoggerBase"}
_DISPLAYS = {"rich.console.Console", "rich.progress.Progress", "rich.status.Status"}
_BY_BASE = {
    **dict.fromkeys(_LOCKS | _LOGGERS | _STRUCTLOG | _DISPLAYS, "opaque"),
    **dict.fromkeys(("os._Environ", "multiprocessing.synchronize.SemLock", "_abc._abc_data"), "opaque"),
    **dict.fromkeys(("pathlib.PurePath", "pathlib._local.PurePath"), "path"),
    **dict.fromkeys(("builtins.dict_keys", "builtins.dict_values", "builtins.dict_items"), "view"),
    **dict.fromkeys(("builtins.staticmethod", "builtins.classmethod"), "method wrapper"),
    "builtins.type": "class",
    "builtins.module": "module",
    "builtins.function": "function",
    "builtins.method": "method",
    "builtins.builtin_function_or_method": "builtin",
    "builtins.method-wrapper": "builtin",
    "builtins.property": "property",
    "builtins.mappingproxy": "mapping proxy",
    "builtins.code": "code",
    "builtins.memoryview": "buffer",
    "builtins.bytearray": "buffer",
    "functools._lru_cache_wrapper": "memo",
    "functools.partial": "partial",
    "functools.cached_property": "cached property",
    "weakref.ReferenceType": "weak reference",
    "_contextvars.ContextVar": "context variable",
    **dict.fromkeys(("_hashlib.HASH", "_blake2.blake2b", "_blake2.blake2s"), "hasher"),
    "_struct.Struct": "struct",
    "re.Pattern": "pattern",
    "enum.Enum": "member",
    "numpy.generic": "numpy scalar",
    "numpy.ufunc": "ufunc",
    "typing.TypeVar": "type variable",
    "typing.ParamSpec": "type variable",
    "typing.ForwardRef": "forward reference",
    "annotationlib.ForwardRef": "forward reference",
    "typing.TypeAliasType": "type alias",
}
_OBSTACLES = {
    "_io._IOBase": "an open file",
    "tempfile._TemporaryFileWrapper": "an open file",
    "mmap.mmap": "an open file",
    "_socket.socket": "a socket",
    "sqlite3.Connection": "a database connection",
    "sqlite3.Cursor": "a database cursor",
    "shelve.Shelf": "a database connection",
    "dbm.dumb._Database": "a database connection",
    "sqlalchemy.engine.base.Engine": "a database connection",
    "multiprocessing.managers.BaseProxy": "a value in another process",
    "multiprocessing.shared_memory.SharedMemory": "memory shared with other processes",
    "builtins.generator": "a generator",
}
_PANDAS = {"DataFrame", "Series", "Index"}
_IMMUTABLE_MODULES = {
    "datetime",
    "decimal",
    "fractions",
    "uuid",
    "operator",
    "zoneinfo",
    "typing",
    "ipaddress",
}
_IMMUTABLE_NAMES = {"range", "complex", "ellipsis", "GenericAlias", "UnionType", "_tuplegetter"}
_BARE_BASES = {"abc", "builtins", "collections", "types", "typing"}
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__")
_CONTAINERS = (dict, list, set, frozenset, tuple, str, bytes, int, float)
_POINTER = struct.calcsize("P")


class Kind(NamedTuple):
    name: str
    obstacle: str | None = None
    slots: tuple[str, ...] = ()
    lazy: frozenset[str] = frozenset()  # attributes that a cached property fills
    ignored: frozenset[str] = frozenset()  # attributes that a method's declaration ignores
    base: type | None = None  # the builtin container that it extends
    immutable: bool = False
    rule: Rule | None = None
    packages: frozenset[str] = frozenset()  # the libraries that answer for the attributes that they set

    @property
    def may_fill(self) -> bool:
        """Whether reading an instance may fill a cache in it."""
        of_library = not (self.immutable or self.packages <= _BARE_BASES)
        return self.name in ("instance", "reduced") and (of_library or bool(self.lazy))


@functools.lru_cache(maxsize=1024)
def _kind_of(identity: int, cls: type) -> Kind:
    bases = [f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__]
    package = package_of(cls)
    if issubclass(cls, Declared):
        return Kind("declared")
    if obstacle := next((_OBSTACLES[base] for base in bases if base in _OBSTACLES), None):
        return Kind("obstacle", obstacle)
    if bases[0] in ("numpy.ndarray", "numpy.memmap"):
        return Kind("array", packages=frozenset({"numpy"}))
    if package == "pandas" and any(base.__name__ in _PANDAS for base in cls.__mro__):
        return Kind("pandas", packages=frozenset({"pandas"}))
    attributes = [item for base in cls.__mro__[:-1] for item in vars(base).items()]
    names = {name for name, _ in attributes}
    if package in OWN_PACKAGES and names.isdisjoint(("__call__", "__dataclass_fields__", "__iter__")):
        return Kind("opaque")  # the others are plain data, or hold the user's functions
    slots = slots_of(cls)
    kind = Kind(
        next((_BY_BASE[base] for base in bases if base in _BY_BASE), "reduced"),
        slots=slots,
        lazy=frozenset(lazy_functions(cls)),
        ignored=frozenset(
            name.rpartition(".")[2]
            for _, member in attributes
            if issubclass(type(member), Declared)
            for name in member.options.ignore
        ),
        immutable=package in _IMMUTABLE_MODULES or cls.__name__ in _IMMUTABLE_NAMES,
    )
    libraries = [base for base in cls.__mro__[:-1] if published_name(base)]
    kind = kind._replace(packages=frozenset(map(package_of, libraries)))
    if ruled := [name for name in (*bases, *sorted(kind.packages)) if name in RULES]:
        rule = RULES[ruled[0]]
        kind = kind._replace(rule=rule)
        if rule.counts or rule.connects:
            packages = frozenset(name.partition(".")[0] for name in ruled)
            return kind._replace(name="ruled" if rule.counts else "reduced", packages=packages)
    if kind.name != "reduced":
        return kind
    if "__next__" in names:
        return Kind("obstacle", "an iterator")
    # A library knows which of its attributes are caches. The user's own __getstate__ is not
    # trusted so far: what it leaves out may still affect a run in this process.
    custom = [base for base in libraries if any(name in vars(base) for name in _PICKLING)]
    if base := next((base for base in _CONTAINERS if issubclass(cls, base)), None):
        if all(other.__module__ in ("builtins", "collections") for other in custom):
            return kind._replace(name="instance", base=base)
    elif not custom and _has_no_native_state(cls, len(slots)) and not registered_reducer(cls):
        return kind._replace(name="instance")
    # A pickle carries nothing of what another library's subclass adds.
    return kind._replace(packages=frozenset(map(package_of, custom)) or kind.packages)


def kind_of(cls: type) -> Kind:
    return _kind_of(id(cls), cls)


def named_class(cls: type) -> type:
    """Itself or, if a library made it on the fly, its nearest base that is the same in every process."""
    return next(
        base for base in cls.__mro__ if published_name(base) or library_named(base.__module__) is None
    )


def _has_no_native_state(cls: type, slots: int) -> bool:
    pointers = slots + (cls.__dictoffset__ > 0) + (cls.__weakrefoffset__ > 0)
    return not cls.__itemsize__ and cls.__basicsize__ <= object.__basicsize__ + pointers * _POINTER


def registered_reducer(cls: type) -> Callable[[Any], Any] | None:
    """From `copyreg`. Those of tblib do not count: importing Dask registers one for every exception."""
    reducer: Callable[[Any], Any] | None = copyreg.dispatch_table.get(cls)
    return None if getattr(reducer, "__module__", None) == "tblib.pickling_support" else reducer


def reduce_value(value: object) -> Any:
    """What pickle would store for it."""
    reducer = registered_reducer(type(value))
    return reducer(value) if reducer else value.__reduce_ex__(4)


def process_global(value: object) -> tuple[str, str] | None:
    """The module and name of an object that each process has one of, and whose state is not counted."""
    if value is sys.stderr or value is sys.__stderr__:
        return "sys", "stderr"
    if value is sys.stdout or value is sys.__stdout__:
        return "sys", "stdout"
    if value is os.environ:
        return "os", "environ"
    if type(value).__name__ in ("Random", "RandomState"):
        for module, name in (("random", "_inst"), ("numpy.random.mtrand", "_rand")):
            if value is getattr(sys.modules.get(module), name, None):
                return module, name
    return None
