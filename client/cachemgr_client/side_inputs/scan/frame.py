"""Follows values through the instructions of one call, along every path, until nothing new is learnt.

An instruction that has no rule of its own gives a value that depends on all that it takes.
"""

import dis
import heapq
import inspect
import re
import sys
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from cachemgr_client.side_inputs.scan import rules, things
from cachemgr_client.side_inputs.scan.body import GOES_ELSEWHERE, Body
from cachemgr_client.side_inputs.scan.heap import Heap
from cachemgr_client.side_inputs.scan.values import (
    CLEAN,
    NOTHING,
    NULL,
    UNKNOWN,
    Arguments,
    Constant,
    Container,
    Function,
    Super,
    Taint,
    Value,
    joined,
)

_IDLE = GOES_ELSEWHERE | frozenset(
    """NOP RESUME EXTENDED_ARG PRECALL KW_NAMES MAKE_CELL COPY_FREE_VARS NOT_TAKEN SETUP_ANNOTATIONS
    DELETE_FAST DELETE_DEREF DELETE_GLOBAL DELETE_NAME GET_AITER GET_AWAITABLE GET_YIELD_FROM_ITER
    ASYNC_GEN_WRAP LIST_TO_TUPLE CALL_INTRINSIC_1""".split()  # noqa: SIM905
)
_DROPS = frozenset({"POP_TOP", "POP_EXCEPT", "POP_ITER", "END_FOR", "END_ASYNC_FOR", "RERAISE"})
_COLLECTS = frozenset({"LIST_APPEND", "SET_ADD", "MAP_ADD"})
_EXTENDS = frozenset({"LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE"})
_BUILDS = frozenset({"BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP"})
_LOCAL_ACCESS = re.compile("(LOAD|STORE)_FAST")
_NULL_COMES_FIRST = sys.version_info < (3, 13)
_ITERATOR_SIZE = 1 if sys.version_info < (3, 15) else 2
_AWAITS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Site(NamedTuple):
    """Where a call is made, and under what."""

    key: Hashable
    line: tuple[str, int | None] | None
    control: Taint
    """What decides whether it is made."""
    discarded: bool = False
    first: Value = UNKNOWN
    """The caller's first argument, for `super()`."""
    callee: Taint = CLEAN
    """What the function, or the object whose method it is, depends on."""


class Calls(Protocol):
    heap: Heap
    seeded: frozenset[str]
    """The shared generators that every path to here has seeded."""

    def call(self, callee: Value, arguments: Arguments, site: Site) -> Value: ...
    def attribute(self, value: Value, name: str) -> Value: ...
    def spend(self) -> None: ...


class State(NamedTuple):
    stack: tuple[Value, ...]
    variables: dict[str, Value]
    seeded: frozenset[str]

    def join(self, other: "State") -> "State":
        variables = self.variables
        if other.variables is not variables:
            variables = variables | {
                name: variables.get(name, NOTHING).join(value) for name, value in other.variables.items()
            }
        stack = tuple(mine.join(theirs) for mine, theirs in zip(self.stack, other.stack, strict=True))
        return State(stack, variables, self.seeded & other.seeded)


class Frame:
    def __init__(self, calls: Calls, function: Function, parameters: dict[str, Value], control: Taint):
        self._calls, self._heap, self._function = calls, calls.heap, function
        self._body: Body = function.body
        self._first = next(iter(parameters.values()), UNKNOWN)
        self._base_control = control
        self._context = (function, control.union(*(value.taint for value in parameters.values())))
        self._controls: dict[int, Taint] = {}
        self._branches: dict[int, Taint] = {}
        self._states = {0: State((), parameters, calls.seeded)}
        self._waiting = [0]
        self._returned = self._yielded = NOTHING
        self._seeded_at_ends: list[frozenset[str]] = []
        for name in parameters.keys() & function.body.code.co_cellvars:
            self._heap.set_cell(function, name, parameters[name])

    def run(self) -> Value:
        while self._waiting:
            self._calls.spend()
            self._visit(heapq.heappop(self._waiting))
        self._calls.seeded = frozenset.intersection(*self._seeded_at_ends or [self._states[0].seeded])
        if self._body.code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
            return self._heap.build(Container(self._context), [self._yielded, self._returned])
        return self._returned

    def _reach(self, at: int, state: State) -> None:
        known = self._states.get(at)
        if known is None or (state := known.join(state)) != known:
            self._states[at] = state
            self._again(at)

    def _again(self, at: int) -> None:
        if at not in self._waiting:
            heapq.heappush(self._waiting, at)

    def _visit(self, at: int) -> None:
        state, body = self._states[at], self._body
        if handler := body.handlers.get(at):
            kept = state.stack[: handler.depth]
            kept += (UNKNOWN,) * (handler.depth + handler.pushed - len(kept))
            self._reach(handler.target, state._replace(stack=kept))
        self._at, self._step = at, body.steps[at]
        self._control = self._controls.get(at, self._base_control)
        self._stack, self._variables, self._calls.seeded = list(state.stack), state.variables, state.seeded
        if at in body.targets and self._step.opname not in _IDLE:
            return self._branch(state)
        if self._step.opname not in _IDLE:
            self._execute(self._step.opname, self._step.arg or 0)
        if (following := body.following.get(at, body.targets.get(at))) is not None:
            self._reach(following, State(tuple(self._stack), self._variables, self._calls.seeded))

    def _effect(self, *, jump: bool = False) -> int:
        return dis.stack_effect(self._step.opcode, self._step.arg, jump=jump)

    def _branch(self, state: State) -> None:
        stack, name, body = state.stack, self._step.opname, self._body
        if name == "SEND":  # what is awaited stands for its result
            source = stack[-1 - _ITERATOR_SIZE]
            result = source if body.code.co_flags & _AWAITS else self._heap.elements(source)
            stack = (*stack[: -1 - _ITERATOR_SIZE], *[result] * (1 + _ITERATOR_SIZE))
        else:
            tested = stack[-_ITERATOR_SIZE if name == "FOR_ITER" else -1]
            self._decide(self._heap.truth(tested))
            if name == "FOR_ITER":
                stack = (*stack, self._heap.elements(tested).tainted(self._control))
        for edges, jump in ((body.following, False), (body.targets, True)):
            depth = len(state.stack) + self._effect(jump=jump)
            self._reach(edges[self._at], state._replace(stack=stack[:depth]))

    def _decide(self, taint: Taint) -> None:
        if not (taint <= self._branches.get(self._at, CLEAN) or things.in_a_library()):
            self._branches[self._at] = taint
            for at in self._body.decided_by(self._at):
                self._controls[at] = self._controls.get(at, self._base_control) | taint
                if at in self._states:
                    self._again(at)

    def _pop(self, count: int) -> list[Value]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _push(self, *values: Value) -> None:
        self._stack += (value if value is NULL else value.tainted(self._control) for value in values)

    def _push_loaded(self, value: Value, count: int) -> None:
        self._push(*([value] if count == 1 else [NULL, value] if _NULL_COMES_FIRST else [value, NULL]))

    def _execute(self, name: str, number: int) -> None:
        if _LOCAL_ACCESS.match(name):
            names = self._step.argval if isinstance(self._step.argval, tuple) else (self._step.argval,)
            for action, variable in zip(_LOCAL_ACCESS.findall(name), names, strict=True):
                if action == "LOAD":
                    self._push(self._variables.get(variable, NOTHING))
                else:
                    self._variables = self._variables | {variable: self._stack.pop().tainted(self._control)}
        elif name.startswith("CALL") and "INTRINSIC" not in name:
            self._call(name, number)
        elif not (self._access(name) or self._collect(name, number) or self._arrange(name, number)):
            taken = self._pop(1 - self._effect())
            if name == "COMPARE_OP" and self._step.argval not in ("==", "!="):
                taken.append(Value(taint=_times_among(taken)))
            in_place = name == "BINARY_OP" and self._step.argrepr.endswith("=")
            self._push(self._heap.updated(*taken) if in_place else self._heap.combined(taken))

    def _access(self, name: str) -> bool:
        """Variables, attributes and modules."""
        heap, function, stack, operand = self._heap, self._function, self._stack, self._step.argval
        match name:
            case "LOAD_CONST" | "LOAD_SMALL_INT" | "LOAD_COMMON_CONSTANT":
                self._push(heap.constant(operand, function))
            case "LOAD_GLOBAL" | "LOAD_NAME":
                self._push_loaded(heap.variable(function.owner.__globals__, operand), self._effect())
            case "STORE_GLOBAL":
                heap.add((id(function.owner.__globals__), operand), stack.pop().tainted(self._control))
            case "LOAD_DEREF":
                self._push(heap.cell(function, operand))
            case "STORE_DEREF":
                heap.set_cell(function, operand, stack.pop().tainted(self._control))
            case "LOAD_ATTR" | "LOAD_METHOD" | "LOAD_SPECIAL":
                attribute = self._step.argrepr if name == "LOAD_SPECIAL" else operand
                self._push_loaded(self._calls.attribute(stack.pop(), attribute), 1 + self._effect())
            case "LOAD_SUPER_ATTR":
                receiver = self._pop(3)[-1]
                above = Value(frozenset(map(Super, receiver.things)), receiver.taint)
                self._push_loaded(self._calls.attribute(above, operand), 3 + self._effect())
            case "STORE_ATTR":
                value, target = self._pop(2)
                heap.store(target, operand, value.tainted(self._control))
            case "IMPORT_NAME":
                self._pop(2)
                level, names = (step.argval for step in self._body.steps_before(self._at, 2))
                self._push(heap.module(operand if names else operand.partition(".")[0], level, function))
            case "IMPORT_FROM":
                self._push(self._calls.attribute(stack[-1], operand))
            case "BEFORE_WITH" | "BEFORE_ASYNC_WITH":
                manager, prefix = stack.pop(), "__a" if "ASYNC" in name else "__"
                enter, leave = (self._calls.attribute(manager, prefix + end) for end in ("enter__", "exit__"))
                self._push(leave, self._calls.call(enter, Arguments(), self._site()))
            case _:
                return False
        return True

    def _collect(self, name: str, number: int) -> bool:
        """Containers, and the functions that the code makes."""
        heap, stack, site = self._heap, self._stack, (self._context, self._at)
        if name in _BUILDS or name == "BUILD_TUPLE":
            container = Container(site, number if name == "BUILD_TUPLE" else None)
            self._push(heap.build(container, self._pop(1 - self._effect())))
        elif name in _COLLECTS or name in _EXTENDS:
            added = joined(self._pop(-self._effect()))
            heap.store(stack[-number], None, heap.elements(added) if name in _EXTENDS else added)
        elif name in ("STORE_SUBSCR", "STORE_SLICE"):
            value, target, *index = self._pop(-self._effect())
            heap.store(target, None, value.tainted(heap.combined(index).taint | self._control))
        elif name in ("DELETE_SUBSCR", "DELETE_ATTR"):
            target, *index = self._pop(-self._effect())
            heap.store(target, None, heap.combined(index).tainted(self._control))
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and self._step.argrepr == "[]"):
            container_value, key = self._pop(2)
            position = next((t.value for t in key.things if isinstance(t, Constant)), None)
            element = heap.elements(container_value, position if len(key.things) == 1 else None)
            self._push(element.tainted(heap.depends(key)))
        elif name == "UNPACK_SEQUENCE":
            packed = stack.pop()
            self._push(*(heap.elements(packed, position) for position in reversed(range(number))))
        elif name == "UNPACK_EX":
            packed = stack.pop()
            self._push(*[heap.elements(packed).join(packed)] * (1 + self._effect()))
        elif name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            *extras, made = self._pop(1 - self._effect())
            defaults = extras[: (number & 3).bit_count()]  # the rest are annotations and cells
            for thing in made.things:
                heap.add((thing, "defaults"), heap.elements(joined(defaults)))
            self._push(made)
        else:
            return False
        return True

    def _arrange(self, name: str, number: int) -> bool:
        """The stack, and the ways out."""
        heap, stack = self._heap, self._stack
        if name in _DROPS:
            self._pop(-self._effect())
        elif name == "GET_ITER":  # from 3.15 it adds an index
            stack += [UNKNOWN] * self._effect()
        elif name == "PUSH_NULL":
            stack.append(NULL)
        elif name == "COPY":
            stack.append(stack[-number])
        elif name == "SWAP":
            stack[-1], stack[-number] = stack[-number], stack[-1]
        elif name in ("RETURN_GENERATOR", "LOAD_CLOSURE"):
            stack.append(UNKNOWN)
        elif name in ("END_SEND", "CLEANUP_THROW"):
            taken = self._pop(_ITERATOR_SIZE + (1 if name == "END_SEND" else 2))
            stack += [taken[0]] * (len(taken) + self._effect())
        elif name in ("TO_BOOL", "UNARY_NOT", "IS_OP"):
            taken = self._pop(1 - self._effect())
            self._push(UNKNOWN.tainted(heap.truth(joined(taken)) if name != "IS_OP" else joined(taken).taint))
        elif name in ("GET_ANEXT", "GET_LEN", "MATCH_MAPPING", "MATCH_SEQUENCE", "MATCH_KEYS"):
            self._push(heap.elements(joined(stack[-2:] if name == "MATCH_KEYS" else stack[-1:])))
        elif name == "YIELD_VALUE":
            awaits = self._body.code.co_flags & _AWAITS and self._body.steps[self._at - 1].opname == "SEND"
            self._yielded = self._yielded.join(NOTHING if awaits else stack[-1].tainted(self._control))
            stack[-1] = UNKNOWN
        elif name in ("RETURN_VALUE", "RETURN_CONST"):
            value = (
                stack.pop() if name == "RETURN_VALUE" else heap.constant(self._step.argval, self._function)
            )
            self._returned = self._returned.join(value.tainted(self._control))
            self._seeded_at_ends.append(self._calls.seeded)
        elif name in ("RAISE_VARARGS", "STORE_NAME", "DELETE_NAME"):
            heap.escape(heap.combined(self._pop(-self._effect())).taint | self._control)
        else:
            return False
        return True

    def _site(self) -> Site:
        line = self._body.code.co_filename, self._step.positions and self._step.positions.lineno
        discarded = self._body.is_discarded(self._at)
        return Site((self._context, self._at), line, self._control, discarded, self._first)

    def _call(self, name: str, number: int) -> None:
        if name == "CALL_FUNCTION_EX":
            first, second, *packed = self._pop(1 - self._effect())
            rest = self._heap.elements(joined(value for value in packed if value is not NULL))
            arguments = Arguments(rest=rest)
        else:
            names = self._body.keywords_of(self._at)
            first, second, *given = self._pop(number + 2 + (name == "CALL_KW"))[: number + 2]
            arguments = _arguments(given, names)
        if first is not NULL and second is not NULL:
            arguments = arguments.after(second)
        self._push(self._calls.call(second if first is NULL else first, arguments, self._site()))


def _times_among(operands: list[Value]) -> Taint:
    """To pandas, `frame.due < "now"` compares with the time."""
    words = (word for word in rules.TIME_WORDS if Constant(word) in joined(operands).things)
    return frozenset(rules.Source(rules.CLOCK, f'"{word}"') for word in words)


def _arguments(given: list[Value], names: Sequence[str]) -> Arguments:
    count = len(given) - len(names)
    return Arguments(tuple(given[:count]), tuple(zip(names, given[count:], strict=True)))
