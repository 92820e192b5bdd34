"""Whether a function does nothing with a global but give it to a well-known client, to sign in.

It follows the value from each place that loads it. Whatever is not recognised makes the value count.
"""

import dis
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..bytecode import nested_code, read_code
from . import CLIENT_PACKAGES
from .credentials import is_secret

_PACKAGES = CLIENT_PACKAGES | {"urllib", "requests"}
_CALLEES = re.compile(
    r"\w*(OpenAI|Anthropic)|(Async)?Client|(Client)?Session|client|resource|[Rr]equest|get|post|put|patch|delete"
    r"|stream|create"
)
_KEY_PARAMETERS = re.compile(r"api_key|(auth|azure_ad|aws_session)_token|aws_(secret_)?access_key(_id)?")
_HEADER_PARAMETERS = re.compile(r"(default_|extra_)?headers")
_TEXT_BUILDERS = frozenset({"FORMAT_VALUE", "FORMAT_SIMPLE", "BUILD_STRING"})
_ATTRIBUTES = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_PUSHES = re.compile(r"LOAD_(CONST|SMALL_INT|GLOBAL|DEREF|CLOSURE|FAST\w*)|PUSH_NULL|KW_NAMES|PRECALL")
_DROPS = re.compile(r"POP_\w+|JUMP_\w+|STORE_FAST|NOT_TAKEN")


def only_signs_in(function: FunctionType, chain: tuple[str, ...], *, is_headers: bool) -> bool:
    """`chain` is a global and the attributes taken from it. It holds a key, or else a dict of headers."""
    reading, namespace = read_code(function.__code__), function.__globals__
    names_a_client = any(_is_clients(namespace.get(each[0])) for each in reading.chains) or any(
        statement.module.partition(".")[0] in _PACKAGES for statement in reading.imports
    )
    if not names_a_client or reading.words & {"locals", "vars", "eval", "exec", "f_locals"}:
        return False
    bodies = [_Body(code, namespace) for code in nested_code(function.__code__)]
    uses = [body.signs_in(at, is_headers) for body in bodies for at in body.loads(chain)]
    return bool(uses) and all(uses)


def _is_clients(value: Any) -> bool:
    owner = value if isinstance(value, type | FunctionType) else type(value)
    module = value.__name__ if isinstance(value, ModuleType) else owner.__module__
    return str(module).partition(".")[0] in _PACKAGES


class _Body:
    def __init__(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self._code, self._namespace = code, namespace
        self._steps = [
            step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")
        ]
        self._followed: set[str] = set()
        self._heights: list[int] = []
        """Of the stack after each step. They are right relative to each other, within a statement."""
        height, at_targets = 0, dict[int, int]()
        for step in self._steps:
            height = at_targets.get(step.offset, height)
            if step.opcode in dis.hasjrel:
                at_targets.setdefault(
                    step.argval, height + dis.stack_effect(step.opcode, step.arg, jump=True)
                )
            if step.opname == "CALL" and sys.version_info < (3, 12):
                height -= (step.arg or 0) + 1
            elif step.opname != "PRECALL":
                height += dis.stack_effect(step.opcode, step.arg, jump=False)
            self._heights.append(height)

    def loads(self, chain: tuple[str, ...]) -> Iterator[int]:
        for at, step in enumerate(self._steps):
            is_load = step.opname.startswith("LOAD") and step.argval == chain[-1]
            if is_load and self._chain(at) == chain:
                yield at

    def _chain(self, at: int) -> tuple[str, ...]:
        """The names that end there. The first is empty unless it is a global."""
        step = self._steps[at]
        if step.opname in _ATTRIBUTES:
            return (*self._chain(at - 1), step.argval)
        return (step.argval if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") else "",)

    def signs_in(self, at: int, is_headers: bool, below_top: int = 0) -> bool:
        """For the value that this step leaves on the stack."""
        height = self._heights[at] - below_top
        if (user := self._user(at, height)) is None:
            return False
        step, above = self._steps[user], self._heights[user - 1] - height
        name = step.opname
        if name.startswith("STORE_FAST") and not above:
            return self._variable_signs_in(_variables(step)[0][1], is_headers)
        if name in ("CALL", "CALL_KW"):
            return self._is_argument(user, above, is_headers)
        if is_headers:
            return False
        if name in _TEXT_BUILDERS or (name == "BINARY_OP" and step.argrepr in ("+", "%")):
            return self.signs_in(user, False)
        if name == "STORE_SUBSCR":
            is_header = above == 2 and self._chain(user - 2)[-1] == "headers"
            return is_header and _is_secret(self._constant(user - 1))
        if name == "BUILD_CONST_KEY_MAP":
            key = self._constant(user - 1)[-above]
        else:
            key = name == "BUILD_MAP" and above % 2 == 0 and self._constant(self._maker(at, height - 1))
        return _is_secret(key) and self.signs_in(user, True)

    def _user(self, at: int, height: int) -> int | None:
        """The step that takes the value at this height."""
        for later in range(at + 1, len(self._steps)):
            step, above = self._steps[later], self._heights[later - 1] - height
            if step.opname in ("COPY", "SWAP") and (step.arg or 0) > above:
                return None
            if not above and not _PUSHES.fullmatch(step.opname) and not _builds_nothing(step):
                return later
            if above and self._heights[later] + bool(_DROPS.fullmatch(step.opname)) <= height:
                return later
        return None

    def _maker(self, before: int, height: int) -> int:
        """The step that left what lies at this height."""
        return next((at for at in reversed(range(before)) if self._is_maker(at, height)), 0)

    def _is_maker(self, at: int, height: int) -> bool:
        return self._heights[at] <= height and not _DROPS.fullmatch(self._steps[at].opname)

    def _constant(self, at: int) -> Any:
        step = self._steps[at]
        return self._code.co_consts[step.arg or 0] if step.opname in ("LOAD_CONST", "KW_NAMES") else ()

    def _variable_signs_in(self, variable: str, is_headers: bool) -> bool:
        if variable in self._followed:
            return False
        self._followed.add(variable)
        verdict = all(
            self.signs_in(at, is_headers, below_top)
            for at, step in enumerate(self._steps)
            for below_top, access in enumerate(reversed(_variables(step)))
            if access == ("LOAD", variable)
        )
        self._followed.remove(variable)
        return verdict

    def _is_argument(self, call: int, above: int, is_headers: bool) -> bool:
        end = call - 1 - (self._steps[call - 1].opname == "PRECALL")
        is_named = self._steps[call].opname == "CALL_KW" or self._steps[end].opname == "KW_NAMES"
        keywords = self._constant(end) if is_named else ()
        later = above - (self._steps[call].opname == "CALL_KW")
        maker = self._maker(call, self._heights[call] + 1)
        maker -= self._steps[maker].opname == "PUSH_NULL"
        callee = self._chain(maker)
        if callee[0] and not _is_clients(self._namespace.get(callee[0])):
            return False
        if callee[-2:] == ("headers", "update"):
            return is_headers and not keywords
        # A client that the function imports is a local variable.
        name = callee[-1] or next((name for _, name in _variables(self._steps[maker])[-1:]), "")
        if name == "Request" and not {"urlopen", "send"} & read_code(self._code).words:
            return False  # it may be the result, key and all
        parameters = _HEADER_PARAMETERS if is_headers else _KEY_PARAMETERS
        is_known = later < len(keywords) and parameters.fullmatch(keywords[-1 - later])
        return bool(is_known and _CALLEES.fullmatch(name))


def _variables(step: dis.Instruction) -> list[tuple[str, str]]:
    """Whether it loads or stores each local variable that it names."""
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return list(zip(re.findall("(LOAD|STORE)_FAST", step.opname), names, strict=False))


def _builds_nothing(step: dis.Instruction) -> bool:
    return step.opname.startswith("BUILD_") and not step.arg


def _is_secret(header: object) -> bool:
    return isinstance(header, str) and is_secret("header", header, None)
