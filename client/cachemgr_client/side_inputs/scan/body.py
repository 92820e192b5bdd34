"""A code object's instructions as a graph, and which of them a branch decides."""

import dis
import functools
from types import CodeType
from typing import NamedTuple

JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
GOES_ELSEWHERE = frozenset({"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"})
_RETURNS = frozenset({"RETURN_VALUE", "RETURN_CONST"})
_ENDS = _RETURNS | {"RAISE_VARARGS", "RERAISE"}


class Handler(NamedTuple):
    target: int
    depth: int
    """How much of the stack it keeps."""
    pushed: int


class Body:
    """Instructions are known by their position in `steps`."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.steps = list(dis.get_instructions(code))
        position = {step.offset: at for at, step in enumerate(self.steps)}
        self.handlers: dict[int, Handler] = {}
        for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
            handler = Handler(position[entry.target], entry.depth, 1 + entry.lasti)
            covered = (position[offset] for offset in range(entry.start, entry.end, 2) if offset in position)
            self.handlers.update(dict.fromkeys(covered, handler))
        same = self._copies()
        self.following: dict[int, int] = {}
        self.targets: dict[int, int] = {}
        for at, step in enumerate(self.steps):
            if step.opcode in JUMPS and step.opname != "END_ASYNC_FOR":  # whose argument points back
                self.targets[at] = same.get(position[step.argval], position[step.argval])
            if step.opname not in _ENDS and step.opname not in GOES_ELSEWHERE:
                self.following[at] = same.get(at + 1, at + 1)

    def _copies(self) -> dict[int, int]:
        """The compiler copies a short way out into each branch, where it would seem to be decided."""
        first: dict[object, int] = {}
        same: dict[int, int] = {}
        for at, step in reversed(list(enumerate(self.steps))):
            ends = step.opname in _RETURNS
            if step.opname in ("NOP", "NOT_TAKEN") and at + 1 in same:
                same[at] = same[at + 1]
            elif ends or (at + 1 in same and step.opcode not in JUMPS and step.opname not in _ENDS):
                place = step.positions if "CALL" in step.opname else None
                rest = None if ends else same[at + 1]
                same[at] = first.setdefault((step.opname, step.arg, place, rest, self.handlers.get(at)), at)
        return same

    def _successors(self, at: int) -> list[int]:
        return [edges[at] for edges in (self.following, self.targets) if at in edges]

    @functools.cached_property
    def _unavoidable(self) -> list[int]:
        """For each instruction, a bit for each that lies on all its ways out: its post-dominators."""
        count = len(self.steps)
        found = [(1 << count) - 1] * count
        changed = True
        while changed:
            changed = False
            for at in reversed(range(count)):
                later = [found[successor] for successor in self._successors(at) if successor < count]
                bits = (later[0] & later[-1] if later else 0) | 1 << at
                changed |= bits != found[at]
                found[at] = bits
        return found

    def decided_by(self, branch: int) -> set[int]:
        """What runs or not, by which way the branch goes."""
        unavoidable = self._unavoidable[branch]
        if unavoidable.bit_count() == len(self.steps):  # it has no way out
            unavoidable = 0
        decided: set[int] = set()
        waiting = self._successors(branch)
        while waiting:
            at = waiting.pop()
            if at not in decided and not unavoidable >> at & 1:
                decided.add(at)
                waiting += self._successors(at)
        return decided

    def is_discarded(self, call: int) -> bool:
        return self.steps[call + 1].opname == "POP_TOP"

    def steps_before(self, at: int, count: int) -> list[dis.Instruction]:
        near = self.steps[max(0, at - 4 * count) : at]
        return [step for step in near if step.opname not in ("EXTENDED_ARG", "PRECALL")][-count:]

    def keywords_of(self, call: int) -> tuple[str, ...]:
        (before,) = self.steps_before(call, 1)
        if self.steps[call].opname == "CALL_KW" or before.opname == "KW_NAMES":
            return tuple(self.code.co_consts[before.arg or 0])
        return ()
