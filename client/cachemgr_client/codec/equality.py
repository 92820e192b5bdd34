"""What a class's `==` looks at, where that can be told without guessing."""

import builtins
import sys
import types
from collections.abc import Callable
from functools import lru_cache
from typing import Any

Getter = Callable[[Any], list[Any]]

_PURE_BUILTINS = frozenset({"abs", "float", "frozenset", "int", "len", "round", "sorted", "tuple", "type"})
_PURE_ATTRIBUTES = frozenset({"__class__", "__name__", "casefold", "items", "lower", "strip", "upper"})
# No loop, unpacking or formatting, which would follow the order of a set.
_PURE_INSTRUCTIONS = (
    *("RESUME", "RETURN_", "PUSH_NULL", "PRECALL", "CALL", "BINARY_", "BUILD_TUPLE"),
    *("LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT"),
)
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


def _owner(kind: type) -> Any:
    return next(base for base in kind.__mro__ if "__eq__" in vars(base))


@lru_cache(maxsize=256)
def compared_fields(kind: type, *, hashed: bool) -> Getter | None:
    """For a class whose `__eq__` a library wrote: what it compares, or the part of that which it hashes."""
    owner = _owner(kind)
    members = vars(owner)
    if owner is types.SimpleNamespace:
        return lambda value: [vars(value)]
    if owner is getattr(sys.modules.get("pydantic.main"), "BaseModel", None):
        return lambda value: _model_fields(value, hashed)
    code = getattr(members["__eq__"], "__code__", None)
    if code is None:
        return None
    if "__dataclass_fields__" in members and code.co_qualname.startswith("__create_fn__"):
        # Read from the code: `dataclasses.fields` goes by markers that do not survive every pickling.
        fields = members["__dataclass_fields__"].items()
        names = [n for n, field in fields if n in code.co_names and not (hashed and field.hash is False)]
        return lambda value: [getattr(value, name) for name in names]
    if "__attrs_attrs__" in members and code.co_filename.startswith("<attrs generated"):
        attributes = [a for a in members["__attrs_attrs__"] if a.eq and not (hashed and a.hash is False)]
        keys = {a.name: a.eq_key or (lambda held: held) for a in attributes}
        return lambda value: [key(getattr(value, name)) for name, key in keys.items()]
    return None


def _model_fields(model: Any, hashed: bool) -> list[Any]:
    fields = [vars(model).get(name) for name in type(model).model_fields]
    return fields if hashed else [*fields, model.__pydantic_private__, model.__pydantic_extra__ or {}]


def compared_class(kind: type) -> type:
    """The class that two values with `compared_fields` must share to be equal."""
    if issubclass(kind, types.SimpleNamespace):
        return types.SimpleNamespace
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def own_hash_with(kind: type, stable: Callable[[Any], int]) -> Callable[[Any], int] | None:
    """The `__hash__` written beside the class's `__eq__`, calling `stable` in place of `hash`.

    None unless it must give equal keys one number in every process. So it may read only what `__eq__`
    reads too, which rules out a remembered hash, and those attributes must travel as they are.
    """
    owner = _owner(kind)
    function, equality = owner.__hash__, owner.__eq__
    if not (isinstance(function, types.FunctionType) and isinstance(equality, types.FunctionType)):
        return None
    if any(isinstance(getattr(owner, hook, None), types.FunctionType) for hook in _PICKLE_HOOKS):
        return None
    compared = {name for method in _reached(owner, equality) for name in method.__code__.co_names}
    for method in _reached(owner, function):
        # Only the function itself is given the stand-ins, so the methods that it calls may use neither.
        allowed = _PURE_BUILTINS | {"hash"} if method is function else _PURE_BUILTINS - {"tuple"}
        if not _reads_only(method, owner, allowed, compared | _PURE_ATTRIBUTES):
            return None
    names = {"__builtins__": builtins, "hash": stable, "tuple": _ordered_tuple}
    return types.FunctionType(function.__code__, names)


def _method(owner: type, name: str) -> types.FunctionType | None:
    member = next((vars(base)[name] for base in owner.__mro__ if name in vars(base)), None)
    member = getattr(member, "fget", None) or getattr(member, "func", member)  # a property, or a cached one
    return member if isinstance(member, types.FunctionType) else None


def _reached(owner: type, function: types.FunctionType) -> list[types.FunctionType]:
    """The function, and the methods and properties of the class that it names, and so on."""
    reached = [function]
    for each in reached:
        for name in each.__code__.co_names:
            if (method := _method(owner, name)) and method not in reached:
                reached.append(method)
    return reached


def _reads_only(method: types.FunctionType, owner: type, allowed: frozenset[str], read: set[str]) -> bool:
    import dis

    code = method.__code__
    if code.co_freevars or any(isinstance(constant, types.CodeType) for constant in code.co_consts):
        return False
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if instruction.opname == "LOAD_GLOBAL":
            if name not in allowed or name in method.__globals__:
                return False
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if name == "__hash__" or not (name in read or _method(owner, name)):
                return False
        elif not instruction.opname.startswith(_PURE_INSTRUCTIONS) or instruction.argrepr == "%":
            return False
    return True


def _ordered_tuple(values: Any = ()) -> tuple[Any, ...]:
    """A set's order differs between processes, so its members count as a set."""
    return (frozenset(values),) if isinstance(values, set | frozenset) else tuple(values)
