"""Proves that a function, given plain records, can reach nothing but them, and so need not be observed.

Plain values are built-in data, and what the names below make of it. Code that can name nothing else cannot
get hold of a file, the clock or a library, and returns plain values in turn. Anything in doubt is observed.
"""

import dis
import re
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType
from typing import Any

_SCALARS = (str, bytes, int, float, bool, type(None), re.Pattern)
_TYPES = (
    *(str, int, float, bool, tuple, list, dict, set, frozenset, range, enumerate, zip, reversed, map, filter),
    *(Exception, ValueError, KeyError, IndexError, TypeError, AttributeError),
)
_FUNCTIONS = {
    "builtins": "abs all any chr divmod isinstance iter len max min next ord round sorted sum",
    "_operator": "add and_ mul or_ sub xor",
}
# Not `format`, which follows attributes, nor `encode` and `decode`, which look codecs up.
_METHODS = frozenset(
    """add append capitalize casefold copy count endswith extend find findall finditer fullmatch get group
    groupdict groups index isalnum isalpha isdigit isspace items join keys lower lstrip match partition pop
    removeprefix removesuffix replace rfind rpartition rsplit rstrip search setdefault sort split splitlines
    startswith strip sub title update upper values zfill""".split()  # noqa: SIM905
)
_MISSING = object()


def is_inert(value: Any, seen: set[FunctionType] | None = None) -> bool:
    """A list or a dict that it captures is not, since anything may be put into it later."""
    kind, seen = type(value), set() if seen is None else seen
    if any(kind is each for each in _SCALARS) or any(value is each for each in _TYPES):
        return True
    if kind is tuple or kind is frozenset:
        return len(value) <= 256 and all(type(each) in _SCALARS for each in value)
    if kind is BuiltinFunctionType:
        return value.__name__ in _FUNCTIONS.get(value.__module__, "").split()
    if kind is MethodDescriptorType:
        return value.__name__ in _METHODS and is_inert(value.__objclass__)
    return kind is FunctionType and (value in seen or (len(seen) < 32 and _is_inert_function(value, seen)))


def _is_inert_function(function: Any, seen: set[FunctionType]) -> bool:
    seen.add(function)
    try:
        held = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # one has yet to be assigned
        return False
    held += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    codes, builtins = [function.__code__], function.__builtins__
    while codes:
        code = codes.pop()
        codes += (each for each in code.co_consts if type(each) is CodeType)
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname == "LOAD_GLOBAL":
                held.append(function.__globals__.get(name, builtins.get(name, _MISSING)))
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                if name not in _METHODS:
                    return False
            elif instruction.opcode in dis.hasname or instruction.opname in (
                "LOAD_BUILD_CLASS",
                "MATCH_CLASS",
            ):
                return False
    return type(function.__globals__) is dict and all(is_inert(each, seen) for each in held)
