"""What a code object does and what it reaches, apart from where and how it was written."""

import dis
import itertools
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from .tokens import SCALARS, Token, pack, seal

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_VARIABLES = frozenset(dis.haslocal + dis.hasfree)
_CONSTANTS = frozenset(dis.hasconst)
_NAMES = frozenset(dis.hasname)
_PADDING = frozenset({"NOP", "EXTENDED_ARG"})
_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_WRITES = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"})
_ALTERS = frozenset({"STORE_ATTR", "DELETE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"})
_READS_LOCALS = frozenset({"locals", "vars", "dir", "eval", "exec", "f_locals", "co_varnames", "query"})
_EVALUATORS = frozenset({"query", "eval"})  # those of pandas find `@name` among the caller's globals
_IMPORTERS = frozenset({"import_module", "__import__"})
_OPTIMIZED, _VARARGS, _VARKEYWORDS, _NESTED, _HAS_DOCSTRING = 0x1, 0x4, 0x8, 0x10, 0x4000000
_REMEMBERED = 4096


class Import(NamedTuple):
    module: str
    level: int
    names: tuple[str, ...]


class Reading:
    """A function's code, with all the code nested in it."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.chains: set[tuple[str, ...]] = set()  # a global, then the attributes taken from it
        self.imports: set[Import] = set()
        self.named_imports: set[str | None] = set()  # given to import_module; None if computed
        self.words = _words(code)
        self.writes = bool(self.words & {"setattr", "delattr", "__dict__", "vars", "globals", "exec"})
        self.alters = False  # it assigns to a part of something, or makes a call for its effect
        self.free: dict[str, int] = {}  # closure variables, numbered in order of use
        self._keeps_names = bool(self.words & _READS_LOCALS)
        self._numbers = itertools.count()
        self.digest = self._read(code, self._free_variable)
        self.uses_all_globals = not self.chains.isdisjoint({("globals",), ("eval",), ("exec",)})
        self.uses_all_globals |= bool(self.words & {"f_globals", "__globals__"})

    @property
    def statements(self) -> list[Import]:
        """Its imports, with those by `import_module` of a literal name."""
        return sorted(self.imports | {Import(name, 0, ()) for name in self.named_imports if name})

    def _free_variable(self, name: str) -> Token:
        return name if self._keeps_names else ("free", self.free.setdefault(name, len(self.free)))

    def _read(self, code: CodeType, outer: Callable[[str], Token]) -> bytes:
        count = code.co_argcount + code.co_kwonlyargcount
        count += bool(code.co_flags & _VARARGS) + bool(code.co_flags & _VARKEYWORDS)
        parameters = code.co_varnames[:count]
        numbers: dict[str, Token] = {name: ("parameter", n) for n, name in enumerate(parameters)}

        def variable(name: str) -> Token:
            if name in code.co_freevars:
                return outer(name)
            if name not in numbers:
                numbers[name] = name if self._keeps_names else next(self._numbers)
            return numbers[name]

        steps = _steps(code)
        offsets = [step.offset for step in steps]
        cells = _cell_plumbing(steps)
        tokens: list[Token] = []
        for at, step in enumerate(steps):
            operand: Token = step.arg
            self.alters |= (
                step.opname in _ALTERS
                or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))
                or (step.opname == "POP_TOP" and steps[at - 1].opname.startswith("CALL"))
            )
            if at in cells:
                operand = None
            elif step.opcode in _JUMPS:
                operand = bisect_left(offsets, step.argval)
            elif step.opcode in _VARIABLES:
                names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                operand = [variable(name) for name in names]
                self.writes |= step.opname in ("STORE_DEREF", "DELETE_DEREF") and names[0] in code.co_freevars
            elif step.opcode in _CONSTANTS:
                constant = code.co_consts[step.arg or 0]
                if type(constant) is str and self.words & _EVALUATORS:
                    self.chains.update((name,) for name in re.findall(r"@(\w+)", constant))
                is_code = isinstance(constant, CodeType)
                operand = (
                    (constant.co_name, self._read(constant, variable)) if is_code else _literal(constant)
                )
            elif step.opcode in _NAMES:
                # Flags share the argument with the name's index, which depends on the other names.
                index = code.co_names.index(step.argval)
                shift = next((s for s in (0, 1, 2) if (step.arg or 0) >> s == index), 0)
                operand = (step.argval, (step.arg or 0) - (index << shift))
                self._note(steps, at)
            tokens.append((step.opname, operand))
        handlers = [
            (*(bisect_left(offsets, at) for at in (entry.start, entry.end, entry.target)), *entry[3:])
            for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        ]
        flags = code.co_flags & ~(_NESTED | _HAS_DOCSTRING)
        signature = (parameters, code.co_argcount, code.co_posonlyargcount, flags)
        return seal(("code", signature, handlers), tokens)

    def _note(self, steps: list[dis.Instruction], at: int) -> None:
        step = steps[at]
        self.writes |= step.opname in _WRITES
        if step.opname == "IMPORT_NAME":
            self.imports.add(Import(step.argval, steps[at - 2].argval, steps[at - 1].argval or ()))
        elif step.argval in _IMPORTERS and step.opname.startswith("LOAD"):
            given = [later for later in steps[at + 1 : at + 4] if later.opname != "PUSH_NULL"]
            literal = given[0].opname == "LOAD_CONST" and given[1].opname in ("PRECALL", "CALL")
            literal = literal and not str(given[0].argval).startswith(".")
            self.named_imports.add(str(given[0].argval) if literal else None)
        if step.opname in _GLOBAL_LOADS and not _names_a_logger(steps, at):
            end = at + 1
            while steps[end].opname in _ATTRIBUTE_LOADS:
                end += 1
            self.chains.add(tuple(link.argval for link in steps[at:end]))


_readings: dict[int, Reading] = {}


def read_code(code: CodeType) -> Reading:
    # By identity: code objects that differ in behaviour can compare equal. A Reading keeps its code alive.
    reading = _readings.get(id(code))
    if reading is None:
        if len(_readings) >= _REMEMBERED:
            _readings.clear()
        reading = _readings[id(code)] = Reading(code)
    return reading


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _steps(code: CodeType) -> list[dis.Instruction]:
    """The instructions, less those that only record lines or a class body's place and docstring."""
    steps: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval in ("__firstlineno__", "__doc__", "__module__"):
            steps.pop()
        elif step.opname not in _PADDING:
            steps.append(step)
    return steps


def _cell_plumbing(steps: list[dis.Instruction]) -> set[int]:
    """Steps that list cells alphabetically. The code that uses the cells says which they are."""
    places = set()
    for at, step in enumerate(steps):
        if step.opname == "MAKE_CELL":
            places.add(at)
        elif isinstance(step.argval, CodeType) and steps[at - 1].opname == "BUILD_TUPLE":
            places.update(range(at - 1 - len(step.argval.co_freevars), at - 1))
    return places


def _names_a_logger(steps: list[dis.Instruction], at: int) -> bool:
    before = [step.argval for step in steps[max(at - 2, 0) : at] if step.opname != "PUSH_NULL"]
    return steps[at].argval == "__name__" and before[-1:] in (["getLogger"], ["get_logger"])


def _words(code: CodeType) -> set[str]:
    words = set(code.co_names)
    if not code.co_flags & _OPTIMIZED:  # a class body stores these
        words -= {"__doc__", "__annotations__"}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            words |= _words(constant)
        elif type(constant) is str and constant in ("__doc__", "__annotations__"):
            words.add(constant)
    return words


def _literal(constant: Any) -> Token:
    if type(constant) in SCALARS:
        return constant
    if isinstance(constant, tuple):
        return ("tuple", [_literal(item) for item in constant])
    if isinstance(constant, frozenset):
        return ("frozenset", sorted(pack(_literal(item)) for item in constant))
    if isinstance(constant, complex):
        return ("complex", constant.real, constant.imag)
    if isinstance(constant, slice):
        return ("slice", _literal((constant.start, constant.stop, constant.step)))
    if constant is Ellipsis:
        return ("ellipsis",)
    raise TypeError(f"its code holds a {type(constant).__name__}")
