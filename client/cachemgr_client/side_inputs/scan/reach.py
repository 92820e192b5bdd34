"""The libraries and the words of all the user's code that a step reaches. It reads no instructions."""

import opcode
import sys
import types
from collections.abc import Iterator
from dataclasses import field
from typing import Any

from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.side_inputs.scan import rules, things

_MAX_OBJECTS = 200_000


@quick_dataclass()
class Reach:
    libraries: set[str] = field(default_factory=set)
    """Top-level names. Of one that a function imports, and that is not loaded yet, there is only the word."""
    words: set[str] = field(default_factory=set)
    """The names that the code uses, and those of the library functions that it holds."""
    texts: set[str] = field(default_factory=set)
    objects: dict[int, Any] = field(default_factory=dict)

    def names(self, library: str) -> bool:
        return library in self.libraries or (library in self.words and library not in sys.modules)


def reach_of(*roots: Any, most: int = _MAX_OBJECTS) -> Reach:
    reach = Reach()
    waiting, modules = list(roots), []
    seen = reach.objects
    while waiting and len(seen) < most:
        value = waiting.pop()
        if type(value) is str:
            reach.texts.add(value)
        elif type(value) not in things.SCALARS and id(value) not in seen:
            seen[id(value)] = value
            if name := things.library_name(value):
                reach.libraries.add(name.partition(".")[0])
                reach.words.update(name.split("."))
            elif issubclass(type(value), types.ModuleType):
                modules.append(vars(value))
            elif things.is_users_function(value):
                waiting += _named_by(value, reach)
            elif not things.is_accepted(value):
                waiting += (type(value), *things.parts(value))
                if type(value) is types.FunctionType:  # a library's decorator
                    reach.libraries.add(str(value.__globals__.get("__name__")).partition(".")[0])
        if not waiting:
            named = (module[word] for module in modules for word in reach.words & module.keys())
            for held in named:
                if type(held) is str:
                    reach.texts.add(held)
                elif type(held) not in things.SCALARS and id(held) not in seen:
                    waiting.append(held)
            if "getattr" in reach.words:
                rest = (held for module in modules for name, held in module.items() if name[:2] != "__")
                waiting += (held for held in rest if callable(held) and id(held) not in seen)
    if reach.words & rules.BY_TEXT:
        reach.words |= reach.texts & rules.NAMES
        reach.libraries |= reach.texts & rules.PACKAGES
    return reach


def _named_by(function: types.FunctionType, reach: Reach) -> Iterator[Any]:
    namespace = function.__globals__
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    yield from things.parts(function)
    for code in _codes(function.__code__):
        yield from (constant for constant in code.co_consts if type(constant) in (str, tuple))
        imports = opcode.opmap["IMPORT_NAME"] in code.co_code[::2]
        for name in code.co_names:
            reach.words.update(name.split("."))
            yield namespace.get(name)
            yield sys.modules.get(name) if imports else None
            for level in (1, 2, 3) if namespace.get("__package__") and imports else ():
                if not isinstance(module := things.imported(name, level, namespace), str):
                    yield module
        if "globals" in code.co_names:
            yield from filter(things.is_users_function, list(namespace.values()))


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)
