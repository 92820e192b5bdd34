"""The user's code that has been set on a library's class or module, as in `pd.DataFrame.tidy = tidy`."""

import codecs
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from . import modules
from .attributes import attribute_of
from .bytecode import nested_code


class Patch(NamedTuple):
    owner: Any
    name: str
    code: object
    """The user's function or class in the member."""

    @property
    def place(self) -> str:
        return f"{self.owner.__name__}.{self.name}"


def patchable(libraries: Iterable[str]) -> list[Any]:
    """These modules of libraries, and the classes that they offer."""
    found: dict[int, Any] = {}
    for name in libraries:
        module = sys.modules.get(name)
        if type(module) is ModuleType and name.partition(".")[0] not in modules.OWN_PACKAGES:
            found.update(_offered(module, len(vars(module))))
    return list(found.values())


@functools.lru_cache(maxsize=1024)
def _offered(module: ModuleType, size: int) -> dict[int, Any]:
    classes = [member for member in list(vars(module).values()) if issubclass(type(member), type)]
    return {id(module): module} | {id(cls): cls for cls in classes if not modules.is_immutable(cls)}


def patches(words: set[str], libraries: set[str]) -> list[Patch]:
    """Those under a name that the code uses, and all on the classes of the libraries that it uses.

    A record may be of a library that the code never names. A library calls its own methods.
    """
    used = patchable(libraries)
    others = [name for name in list(sys.modules) if "." not in name and name not in sys.stdlib_module_names]
    found: dict[tuple[int, str], Patch] = {}
    for owners, whole in ((used, True), (patchable(others), False)):
        for owner in owners:
            members = vars(owner)
            if not whole and members.keys().isdisjoint(words):
                continue
            names = list(members) if whole and isinstance(owner, type) else members.keys() & words
            for name in names:
                for code in _users_code(members.get(name)):
                    if _is_librarys(owner):
                        found[id(owner), name] = Patch(owner, name, code)
    return sorted(found.values(), key=lambda patch: patch.place)


def registered(libraries: set[str], codes: Iterable[CodeType]) -> Iterator[tuple[str, Callable[[], object]]]:
    """The name and a reader of each place where the user may have registered a function for this code."""
    if libraries & {"sqlite3", "_sqlite3"} and (sqlite3 := sys.modules.get("sqlite3")):
        for name in "adapters", "converters":
            yield f"sqlite3.{name}", functools.partial(_users_entries, getattr(sqlite3, name))
    texts = {
        text for code in codes for each in nested_code(code) for text in each.co_consts if type(text) is str
    }
    for text in sorted(filter(str.isidentifier, texts)):
        with suppress(LookupError):
            if any(_users_code(codecs.lookup_error(text))):
                yield f"the handler of encoding errors {text}", functools.partial(codecs.lookup_error, text)


def _users_entries(registry: dict[Any, Any]) -> list[Any]:
    return [entry for entry in list(registry.items()) if any(_users_code(entry[1]))]


def _is_librarys(owner: Any) -> bool:
    if isinstance(owner, type):
        return modules.published_name(owner) is not None
    return modules.library_of(vars(owner)) is not None


def _users_code(member: object) -> Iterator[object]:
    cls = type(member)
    inner: Iterable[object]
    if cls is FunctionType:
        inner = (member,)
    elif cls is property:
        inner = (attribute_of(member, "fget"),)
    elif cls is classmethod or cls is staticmethod:
        inner = (attribute_of(member, "__func__"),)
    elif hasattr(cls, "__get__") and type(state := attribute_of(member, "__dict__")) is dict:
        inner = list(state.values())  # such as an accessor of pandas, or a namespace of Polars
    else:
        return
    for code in inner:
        if type(code) is FunctionType:
            if _is_users(code.__globals__):
                yield code
        elif type(code) is type and _is_users(getattr(sys.modules.get(code.__module__), "__dict__", {})):
            yield code


def _is_users(namespace: dict[str, Any]) -> bool:
    """Generated code, which has globals of its own, is nobody's."""
    name = namespace.get("__name__")
    if modules.SHIPPED in namespace:
        return True
    module = sys.modules.get(name) if type(name) is str else None
    if getattr(module, "__dict__", None) is not namespace or modules.is_installed(namespace):
        return False
    return modules.library_of(namespace) is None
