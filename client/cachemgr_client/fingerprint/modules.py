"""Whose code a module is: the user's, which is followed, or a library's, which counts by version."""

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType
from typing import Any

from blake3 import blake3

from . import packages
from .bytecode import Import
from .tokens import MISSING

OWN_PACKAGES = frozenset({"cachemgr", "cachemgr_client", "cachemgr_estimator"})
SHIPPED = "__cachemgr_shipment__"  # in a received module: the modules that came with it, by name
_STANDARD = os.path.dirname(os.__file__)
_SITES = ("site-packages", "dist-packages")
_IMMUTABLE_TYPE = 1 << 8

# The versions that a library module counts by: none for the standard library and for cachemgr.
Library = Mapping[str, str]

# Each with the spec or module that it was found for.
_libraries: dict[tuple[str, str], tuple[object, Library | None]] = {}
_packages: dict[tuple[str, str], tuple[object, Library | None]] = {}


def library_of(namespace: Mapping[str, Any]) -> Library | None:
    """The library whose module has these globals, or None if they are the user's."""
    name = namespace.get("__name__")
    if not isinstance(name, str) or name in ("__main__", "__mp_main__") or SHIPPED in namespace:
        return None
    spec = namespace.get("__spec__")
    name = getattr(spec, "name", name)
    if file := namespace.get("__file__"):
        return _library_at(name, file, spec)
    if getattr(spec, "origin", None) in ("built-in", "frozen"):
        return {}
    if places := list(namespace.get("__path__") or ()):
        return _library_at(name, os.path.join(places[0], "__init__.py"), spec)
    # Extensions make submodules that have no file.
    parent = sys.modules.get(name.rpartition(".")[0])
    return library_of(vars(parent)) if parent is not None else None


def _library_at(name: str, file: str, spec: object) -> Library | None:
    """Remembered for each loading of a module: an upgrade on disk does not change running code."""
    known = _libraries.get((name, file))
    if known is None or known[0] is not spec:
        known = _libraries[name, file] = (spec, _locate(name, file))
    return known[1]


def _locate(name: str, file: str) -> Library | None:
    top = name.partition(".")[0]
    if top in OWN_PACKAGES:
        return {}
    folders = os.path.abspath(file).split(os.sep)[:-1]
    if sites := [at for at, folder in enumerate(folders) if folder in _SITES]:
        root = os.sep.join(folders[: sites[-1] + 1])
        top = file.split(os.sep)[sites[-1] - len(folders)].partition(".")[0]
        return _installed(root, top)
    if top in sys.stdlib_module_names and file.startswith((_STANDARD + os.sep, _extensions())):
        return {}
    # `pip install --target` installs anywhere; an egg-info beside a checkout is no installation.
    depth = name.count(".") + os.path.basename(file).startswith("__init__.")
    root = os.sep.join(folders[: len(folders) - depth])
    if root in (os.getcwd(), *sys.path[:1]) or root not in map(os.path.abspath, sys.path):
        return None
    found = [path for path in packages.owners(root, top) if path.endswith(".dist-info")]
    return _installed(root, top) if found else None


def _extensions() -> str:
    return os.path.join(sys.base_exec_prefix, "DLLs" if os.name == "nt" else sys.platlibdir, "")


def _installed(root: str, top: str) -> Library | None:
    module, known = sys.modules.get(top), _packages.get((root, top))
    if known is None or module is None or known[0] is not module:
        known = _packages[root, top] = (module, packages.versions(packages.owners(root, top)) or None)
    return known[1]


def is_installed(namespace: Mapping[str, Any]) -> bool:
    """By its place alone, which saves reading any metadata."""
    file = str(namespace.get("__file__"))
    return any(f"{os.sep}{site}{os.sep}" in file for site in _SITES)


def library_named(name: object) -> Library | None:
    module = sys.modules.get(name) if isinstance(name, str) else None
    return library_of(vars(module)) if module is not None else None


def is_local_module(value: object) -> bool:
    return issubclass(type(value), ModuleType) and library_of(vars(value)) is None


def published_name(value: Any) -> tuple[str, str] | None:
    """The module and name under which a library offers this very function or class."""
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if not isinstance(module, str) or not isinstance(name, str):
        return None
    if isinstance(value, type) and is_immutable(value):
        return module, name
    if library_named(module) is None:
        return None
    found: Any = sys.modules[module]
    for step in name.split("."):
        found = getattr(found, step, None)
    if found is value or getattr(found, "__func__", None) is value:
        return module, name
    return (module, name) if isinstance(value, type) and _is_native(value) else None


def is_immutable(cls: type) -> bool:
    return bool(cls.__flags__ & _IMMUTABLE_TYPE)


def _is_native(cls: type) -> bool:
    kinds = {type(member).__name__ for member in vars(cls).values()}
    return not kinds.isdisjoint(("wrapper_descriptor", "method_descriptor")) and "function" not in kinds


def native_digest(module: object) -> str | None:
    """The digest of a compiled module of the user's own, whose code cannot be read."""
    file = getattr(module, "__file__", None)
    if not isinstance(file, str) or not file.endswith(tuple(EXTENSION_SUFFIXES)):
        return None
    return _file_digest(file) if is_local_module(module) else None


@functools.cache  # a process never loads an extension twice
def _file_digest(file: str) -> str:
    with open(file, "rb") as stream:
        return blake3(stream.read()).hexdigest()


def members(namespace: dict[str, Any]) -> list[str]:
    """The names that count when a module counts whole."""
    kept = ("__getattr__", "__all__", "__version__")
    names = sorted(name for name in list(namespace) if name in kept or not name.startswith(("__", "@")))
    return [name for name in names if _bound(namespace, name) is not MISSING]


def _bound(namespace: dict[str, Any], name: str) -> Any:
    """A lazy import, from Python 3.15, is carried out as its first use would."""
    value = namespace.get(name, MISSING)
    if type(value).__name__ == "lazy_import" and type(value).__module__ == "builtins":
        try:
            value = namespace[name] = value.resolve()
        except ImportError:
            return MISSING
    return value


def follow(namespace: dict[str, Any], chain: tuple[str, ...]) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Each binding along `a.b.c`, for as long as it leads through modules that have the next name."""
    for at, name in enumerate(chain):
        value = _bound(namespace, name)
        yield namespace, name, value
        if not issubclass(type(value), ModuleType) or at + 1 == len(chain):
            return
        namespace = vars(value)
        if chain[at + 1] not in namespace or chain[at + 1].startswith("__"):
            return


def absolute_name(statement: Import, namespace: Mapping[str, Any]) -> str:
    return importlib.util.resolve_name("." * statement.level + statement.module, namespace.get("__package__"))


def imported(statement: Import, namespace: Mapping[str, Any]) -> "LocalModules | Library | None":
    """What an import inside a function finds: local modules by name, a library, or nothing.

    A library is not imported, since a hit would not need it. The user's modules are: what is
    fingerprinted is then what runs, whatever is saved later.
    """
    try:
        name = absolute_name(statement, namespace)
        steps = name.split(".")
        path = [".".join(steps[: n + 1]) for n in range(len(steps))]
        if name in (shipment := namespace.get(SHIPPED, {})):
            return LocalModules({step: shipment[step] for step in path})
        library = library_for_import(steps[0])
        if library is not None:
            return library
        __import__(name, fromlist=statement.names)
    except ImportError:
        return None
    return LocalModules({step: sys.modules[step] for step in path})


class LocalModules(dict[str, ModuleType]):
    """A module of the user's and the packages above it, outermost first."""


def library_for_import(top: str) -> Library | None:
    if (module := sys.modules.get(top)) is not None:
        return library_of(vars(module))
    spec = importlib.util.find_spec(top)
    if spec is None:
        raise ModuleNotFoundError(top)
    file = spec.origin if spec.has_location else None
    places = spec.submodule_search_locations
    return library_of({"__name__": top, "__spec__": spec, "__file__": file, "__path__": places})
