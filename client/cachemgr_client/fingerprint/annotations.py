"""Annotations, which from Python 3.14 are code that runs when they are first read, and may fail."""

import re
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, GenericAlias, UnionType
from typing import Any, Literal, get_args, get_origin

LAZY_MEMBERS = frozenset({"__annotate__", "__annotate_func__", "__annotations_cache__", "__classdictcell__"})
"""What a class has in place of `__annotations__`."""


def annotations_of(owner: Any) -> dict[str, Any]:
    """A function's or a class's own. A name that is not defined is left as a forward reference."""
    if sys.version_info >= (3, 14):
        import annotationlib

        try:
            return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
        except Exception:  # such as `"Row" | None`: no code can read them
            return {}
    else:
        found = vars(owner).get("__annotations__") if isinstance(owner, type) else owner.__annotations__
        return found if type(found) is dict else {}


def members_of(cls: type) -> dict[str, Any]:
    """Its namespace, with its annotations as a dict on every interpreter."""
    members = {name: member for name, member in vars(cls).items() if name not in LAZY_MEMBERS}
    if len(members) < len(vars(cls)) and (annotations := annotations_of(cls)):
        members["__annotations__"] = annotations
    return members


def computes_annotations(function: FunctionType) -> bool:
    return function.__name__ == "__annotate__"


def lazy_field(value: object, name: str) -> Any:
    """Of a type alias or variable. One that names what only a type checker imports has no value."""
    try:
        return getattr(value, name)
    except NameError:
        return None


def quoted_types(cls: type) -> Iterator[tuple[dict[str, Any], str]]:
    """The namespace and name of each type in a wholly quoted annotation, which a library may build."""
    texts = [text for text in annotations_of(cls).values() if type(text) is str]
    return _types_named(texts, _home_of_methods(cls))


def all_quoted_types(owner: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Also those within an annotation, as in `list["Row"]`, of a function or a class."""
    if isinstance(owner, type):
        home = _home_of_methods(owner) or getattr(sys.modules.get(owner.__module__), "__dict__", {})
    else:
        home = owner.__globals__
    return _types_named(_texts(annotations_of(owner).values()), home)


def _home_of_methods(cls: type) -> dict[str, Any]:
    homes = (member.__globals__ for member in vars(cls).values() if type(member) is FunctionType)
    return next((home for home in homes if home.get("__name__") == cls.__module__), {})


def _texts(annotations: Iterable[Any]) -> Iterator[str]:
    for annotation in annotations:
        if type(annotation) is str:
            yield annotation
        elif type(annotation).__name__ == "ForwardRef":
            yield annotation.__forward_arg__
        elif type(annotation) is list:
            yield from _texts(annotation)
        elif get_origin(annotation) is not Literal:
            yield from _texts(get_args(annotation))


def _types_named(texts: Iterable[str], home: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for name in sorted(home.keys() & re.findall(r"\w+", " ".join(texts))):
        cls = type(home[name])
        if issubclass(cls, type | GenericAlias | UnionType) or cls.__module__ == "typing":
            yield home, name
