"""What one step's calls take from the process, and leave changed in it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from cachemgr.item import SideInput
from cachemgr_client.side_inputs import ambient
from cachemgr_client.side_inputs.ambient import settings
from cachemgr_client.side_inputs.ambient.generators import SHARED, State, shared_states, was_seeded
from cachemgr_client.side_inputs.process import effects, libraries
from cachemgr_client.side_inputs.process.notes import Move, Notes, entered, nested
from cachemgr_client.side_inputs.process.taps import draw_swaps, swaps
from cachemgr_client.side_inputs.scan import CodeFacts
from cachemgr_client.side_inputs.threads import unobserved


@dataclass(frozen=True)
class ProcessUse:
    side_inputs: tuple[SideInput, ...] = ()
    untracked: tuple[str, ...] = ()
    """What was found only as it ran."""
    effects: list[Any] | None = None
    """For `apply_effects`, on a hit."""
    unstable: str | None = None
    """A side input that something else changed meanwhile, so that nothing may be stored."""
    draws: bool = False
    """It went on from where a shared generator stood, so the order and the process of its calls matter."""
    options_set: frozenset[str] = frozenset()
    """Those that it left changed."""


_NOTHING = ProcessUse()


def _draws_visibly(facts: CodeFacts) -> bool:
    return facts.draws or bool(facts.seeds_first)


@contextmanager
def taps_in_place(facts: Iterable[CodeFacts]) -> Iterator[None]:
    """For watches that are entered in quick succession, and would each swap them in and out."""
    libraries.install()
    kept = [swaps] if any(map(_draws_visibly, facts)) else [swaps, draw_swaps]
    for each in kept:
        each.enter()
    try:
        yield
    finally:
        for each in kept:
            each.leave()


class ProcessWatch:
    """Entered around each stretch of the user's code, any number of times."""

    def __init__(self, facts: CodeFacts, in_script: Mapping[str, State] | None = None) -> None:
        """A worker is told how the shared generators stand `in_script`, where the step would draw."""
        self._facts = facts
        self._in_script = in_script or {}
        self._notes = Notes(facts)
        self._draws_visibly = _draws_visibly(facts)
        self._unseen = facts.seeds_untapped | facts.rewinds
        self._first: dict[str, State] | None = None

    def __enter__(self) -> Self:
        notes = self._notes
        if self._first is None:
            libraries.install()
        swaps.enter()
        if not self._draws_visibly:
            draw_swaps.enter()
        # The states are read while the taps listen, or a draw by another thread would pass for the step's.
        entered.append(notes)
        notes.states = shared_states()
        if self._first is None:
            self._first = notes.states
            for name in (*self._facts.may_set, *self._facts.settings_used):
                notes.remember(name)
        enclosing = nested.get()
        if len(entered) > len(enclosing) + 1:
            for each in tuple(entered):
                each.crowded |= each not in enclosing
        nested.set((*enclosing, notes))
        return self

    def __exit__(self, *error: object) -> None:
        notes = self._notes
        afters, within = shared_states(), nested.get()
        entered.remove(notes)
        nested.set(within[:-1] if notes in within[-1:] else tuple(n for n in within if n is not notes))
        swaps.leave()
        if not self._draws_visibly:
            draw_swaps.leave()
        if afters != notes.states or notes.seeded or self._unseen:
            self._compare(afters)
        notes.drawers.clear()

    def _compare(self, afters: dict[str, State]) -> None:
        notes = self._notes
        excused = "random" if notes.drawers == {False} and not self._draws_visibly else None
        for name, before in notes.states.items():
            after = afters.get(name, before)
            if name == excused and name not in notes.seeded:
                continue
            if after != before or name in notes.seeded or name in self._unseen:
                self._moved(name, before, after)

    def _moved(self, name: str, before: State, after: State) -> None:
        if move := self._notes.moves.get(name):
            move.alone, move.after = move.alone and move.after == before, after
        else:
            self._notes.moves[name] = Move(before, after, (self._first or {}).get(name, before) == before)
        if self._facts.accepted:  # and so for the steps that call it
            for outer in nested.get():
                if outer.states.get(name) == before:
                    outer.states = outer.states | {name: after}

    def finish(self) -> ProcessUse:
        notes = self._notes
        if not (self._notes.moves or notes.earlier or notes.untracked or notes.doubts or notes.side_inputs):
            return _NOTHING
        account = _Account(notes)
        with unobserved():
            for name, move in self._notes.moves.items():
                account.add_generator(name, move, self._in_script.get(name))
            for name, before in tuple(notes.earlier.items()):
                account.add_setting(name, before, settings.setting(name).read())
        return ProcessUse(
            tuple(sorted(account.side_inputs)),
            tuple(sorted(account.untracked)),
            sorted(account.effects) or None,
            account.unstable,
            account.draws,
            frozenset(account.options_set),
        )


class _Account:
    def __init__(self, notes: Notes) -> None:
        self._notes, self._facts = notes, notes.facts
        self.side_inputs = list(notes.side_inputs.values())
        self.untracked = notes.untracked.union(*notes.doubts)
        self.effects: list[Any] = []
        self.unstable: str | None = None
        self.draws = False
        self.options_set: set[str] = set()

    def add_generator(self, name: str, move: Move, in_script: State | None) -> None:
        facts, shared, crowded = self._facts, SHARED[name], self._notes.crowded
        seeded_before = name not in self._notes.seeded and (
            (in_script is not None and was_seeded(name, in_script)) or shared.is_seeded(move.before)
        )
        moved = move.before != move.after or name in facts.rewinds
        # A `seed` that was imported by name has no tap, so the scan and the state that it left must tell.
        may_be_own = name in facts.seeds_always or (name in facts.seeds_first and not seeded_before)
        own = name in self._notes.seeded or (
            (moved or name in facts.seeds_surely) and may_be_own and shared.shows_a_seed(move.after)
        )
        if not (own or moved or seeded_before):
            return
        if name in facts.jitter and not own and (not seeded_before or crowded or facts.accepted):
            return
        self.draws |= moved and not own
        if own:
            shared.known_seeded = True
        if not (own or seeded_before):
            self.untracked.add(f"unseeded randomness (the shared generator of {name})")
        elif facts.accepted and (crowded or not own):
            self.untracked.add(f"the shared generator of {name}")
        else:
            self.effects.append(effects.of_generator(name, move.after, reseeded=own))
            if not own:
                self.side_inputs.append(ambient.side_input(ambient.GENERATOR, name, move.before.plain))
            if crowded or not (own or move.alone):
                self.unstable = f"the shared generator of {name}"

    def add_setting(self, name: str, before: Any, after: Any) -> None:
        if name == ambient.TODAY and self._facts.accepted:
            self.untracked.add(name)
            return
        changed = before != after
        if changed and name != ambient.TODAY:
            self.options_set.add(name)
        try:
            if changed or name in self._facts.settings_used or name in self._notes.used:
                self.side_inputs.append(ambient.side_input(ambient.SETTING, name, settings.summary(before)))
        except ValueError:
            self.untracked.add(name)
        if changed and (name == ambient.TODAY or self._notes.crowded) and not self._facts.accepted:
            self.unstable = name
        elif changed and (effect := effects.of_setting(name, after)):
            self.effects.append(effect)
        elif changed:
            self.untracked.add(f"a change to {name}")
