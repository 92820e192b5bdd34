"""The notes that each entered watch keeps, and which of them a finding belongs in."""

import os
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from cachemgr.item import SideInput
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.side_inputs import ambient, recording
from cachemgr_client.side_inputs.ambient import settings
from cachemgr_client.side_inputs.ambient.generators import SHARED, State
from cachemgr_client.side_inputs.scan import CodeFacts
from cachemgr_client.side_inputs.threads import current, unobserved


@quick_dataclass()
class Move:
    before: State
    after: State
    alone: bool
    """Nothing else has moved the generator since the watch was first entered."""


class Notes:
    def __init__(self, facts: CodeFacts) -> None:
        self.facts = facts
        self.untracked: set[str] = set()
        self.side_inputs: dict[tuple[str, str], SideInput] = {}
        self.used: set[str] = set()
        """Settings, beyond those of its facts."""
        self.earlier: dict[str, Any] = {}
        """By setting: its value before the step could change it."""
        self.states: dict[str, State] = {}
        """By shared generator: its state when this stretch began."""
        self.seeded: set[str] = set()
        """The generators that the step was seen to seed before it drew from them."""
        self.moves: dict[str, Move] = {}
        """By shared generator, over the stretches that have ended."""
        self.drawers: set[bool] = set()
        """Of the draws from `random` that were seen in this stretch: whether they were the step's own."""
        self.doubts: list[list[str]] = []
        """Untracked things that may yet be withdrawn, which empties their list."""
        self.crowded = False
        """Another step ran at the same time, in another thread or task."""
        self.memory: dict[object, Any] = {}
        """What the taps have worked out already."""

    def remember(self, name: str) -> None:
        if name not in self.earlier:
            with unobserved():
                self.earlier[name] = settings.setting(name).read()

    def uses(self, name: str) -> None:
        # Few of a step's calls may need the date, and it changes often.
        (self.used if name == ambient.TODAY else self.facts.settings_used).add(name)
        self.remember(name)


nested: ContextVar[tuple[Notes, ...]] = ContextVar("cachemgr_process_notes", default=())
entered: list[Notes] = []


def listening() -> tuple[Notes, ...]:
    """Outermost first. A thread that an observed step has handed work to may be working for any."""
    if not entered or current.muted:
        return ()
    return _working_for()


def _working_for() -> tuple[Notes, ...]:
    return nested.get() or (tuple(entered) if current.watches() else ())


def _up_to_accepted() -> Iterator[Notes]:
    for notes in reversed(listening()):
        yield notes
        if notes.facts.accepted and nested.get():
            break


def note_untracked(what: str) -> None:
    for notes in _up_to_accepted():
        notes.untracked.add(what)
    if listening():
        recording.report((), [what])  # so that a loader which is running keeps it


def doubt(what: str) -> list[str]:
    withdrawable = [what]
    for notes in _up_to_accepted():
        notes.doubts.append(withdrawable)
    return withdrawable


def note_seeding(name: str, every: Iterable[Notes] | None = None) -> None:
    """Just before a shared generator is given a seed."""
    state = SHARED[name].state()
    for notes in listening() if every is None else every:
        if name not in notes.moves and notes.states.get(name) == state:
            notes.seeded.add(name)


def note_setting(name: str) -> None:
    for notes in _up_to_accepted() if name == ambient.TODAY else listening():
        notes.uses(name)


def note_table(kind: str, name: str) -> None:
    if new := [notes for notes in listening() if (kind, name) not in notes.side_inputs]:
        try:
            with unobserved():
                side = ambient.side_input(kind, name, ambient.look(kind, name))
        except ValueError:
            return note_untracked(f"{name}, which SQL names and whose content is hidden")
        for notes in new:
            notes.side_inputs[kind, name] = side
        recording.report([side])


def pass_outward(side_inputs: Iterable[SideInput]) -> list[SideInput]:
    """Tell the enclosing watches of a nested result's side inputs. Returns those for `recording.report`.

    A generator or an option was as the enclosing step had made it, so that step depends on how it found it.
    """
    rest = []
    for side in side_inputs:
        if side.kind == ambient.SETTING:
            for notes in _working_for():
                notes.uses(side.name)
        elif side.kind != ambient.GENERATOR:
            rest.append(side)
    return rest


def _after_fork() -> None:
    entered[:] = nested.get()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
