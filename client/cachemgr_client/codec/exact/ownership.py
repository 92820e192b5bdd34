"""Which attributes of an object its library looks after, and which were put on it from outside.

A library that leaves an attribute of its own out of a pickle knows why: it is a cache, or a handle.
It has never heard of the others.
"""

import dis
import types
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from cachemgr_client.fingerprint.modules import published_name

_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs_ex__", "__getnewargs__")


def has_hook(base: type) -> bool:
    """Whether this very class says how its instances are pickled."""
    is_named_tuple = "_field_defaults" in vars(base)  # whose generated hook says no more than a tuple's
    return any(name in vars(base) for name in (_HOOKS[:-1] if is_named_tuple else _HOOKS))


def is_users(kind: type) -> bool:
    return kind.__module__ != "builtins" and not published_name(kind)


@lru_cache(maxsize=4096)
def is_librarys(kind: type, name: str) -> bool:
    """A public name counts only where it is set on `self`: pandas reads `name`, but gives no frame one."""
    bases = [base for base in kind.__mro__ if not is_users(base)]
    if any(name in vars(base) for base in bases):
        return True
    if name == "_cache" and not is_users(kind):  # pandas fills it from compiled code, which cannot be read
        return True
    for code in (code for base in bases for code in _codes(base)):
        if name.startswith("_") or code.co_name in ("__getstate__", "__setstate__"):
            if name in code.co_names or name in _texts(code.co_consts):
                return True
        elif name in code.co_names and _sets_on_self(code, name):
            return True
    return False


def _codes(kind: type) -> Iterator[types.CodeType]:
    for member in vars(kind).values():
        member = member.__func__ if type(member) is staticmethod else member
        for function in (member.fget, member.fset) if type(member) is property else (member,):
            while isinstance(function, types.FunctionType):
                yield function.__code__
                function = vars(function).get("__wrapped__")


def _texts(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            yield from _texts(constant)
        elif isinstance(constant, str):
            yield constant


def _sets_on_self(code: types.CodeType, name: str) -> bool:
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    return any(
        (store.opname, store.argval) == ("STORE_ATTR", name)
        and (code.co_name == "__new__" or load.argrepr.rpartition(" ")[2] == "self")
        for load, store in pairwise(steps)
    )
