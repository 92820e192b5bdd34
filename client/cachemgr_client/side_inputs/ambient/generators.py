"""The generators that a whole process shares, as `random.random()` and an unseeded fit use them."""

import base64
import functools
import os
import struct
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

_WORDS = 624


class State(NamedTuple):
    words: bytes
    spare: float | None
    """Normal variates are made in pairs, and this one waits."""
    seeded: bool | None = None
    """None where only the words can tell."""

    @property
    def plain(self) -> list[Any]:
        return [base64.b64encode(self.words).decode(), self.spare]


class Shared:
    """Reading a state takes 10 to 40 µs, so it is read again only when the memory behind it has changed."""

    def __init__(self, name: str, module: str, attribute: str) -> None:
        self.name, self.module, self._attribute = name, module, attribute
        self.known_seeded = False
        self._latest: tuple[object, State] | None = None
        self._viewed: tuple[object, memoryview | None] = (None, None)

    @property
    def generator(self) -> Any:
        return getattr(sys.modules.get(self.module), self._attribute, None)

    def state(self) -> State | None:
        """None until its module is loaded."""
        if (generator := self.generator) is None:
            return None
        mark, latest = self._mark(generator), self._latest
        if mark is None or latest is None or latest[0] != mark or latest[1].spare is not None:
            latest = self._latest = mark, self._read(generator)
        return latest[1]

    def shows_a_seed(self, state: State) -> bool:
        return bool(state.seeded)

    def is_seeded(self, state: State) -> bool:
        """It may err towards yes, since the state is then a side input."""
        return self.shows_a_seed(state)

    def restore(self, state: State) -> None:
        self._write(self.generator, state)

    def unseed(self) -> None:
        self.generator.seed()
        self.known_seeded = False

    def _bytes_at(self, owner: object, address: int, size: int) -> None:
        import ctypes

        self._viewed = owner, memoryview((ctypes.c_char * size).from_address(address))

    def _mark(self, generator: Any) -> object:
        return None

    def _read(self, generator: Any) -> State:
        raise NotImplementedError

    def _write(self, generator: Any, state: State) -> None:
        raise NotImplementedError


class _Python(Shared):
    _unseeded: tuple[int, ...] | None = None

    def _mark(self, generator: Any) -> object:
        if self._viewed[0] is not generator and sys.implementation.name == "cpython":
            header, size = object.__basicsize__, sys.modules["_random"].Random.__basicsize__
            self._bytes_at(generator, id(generator) + header, size - header)
        return (view := self._viewed[1]) and view.tobytes()

    def _read(self, generator: Any) -> State:
        _, words, spare = generator.getstate()
        return State(_pack(words), spare)

    def _write(self, generator: Any, state: State) -> None:
        generator.setstate((3, _unpack(state.words), state.spare))
        self.known_seeded = True

    def shows_a_seed(self, state: State) -> bool:
        from cachemgr_client.side_inputs.ambient import twister

        words = _unpack(state.words)
        if twister.was_seeded(words, self._unseeded):
            return True
        self._unseeded = words
        return False

    def is_seeded(self, state: State) -> bool:
        self.known_seeded = self.known_seeded or self.shows_a_seed(state)
        return self.known_seeded


class _NumPy(Shared):
    def _mark(self, generator: Any) -> object:
        bits = generator._bit_generator
        if self._viewed[0] is not bits:
            self._viewed = bits, None
            if type(bits).__name__ == "MT19937":
                self._bytes_at(bits, bits.ctypes.state_address, 4 * (_WORDS + 1))
        return (view := self._viewed[1]) and (view.tobytes(), bits._seed_seq is None)

    def _read(self, generator: Any) -> State:
        state = generator.get_state(legacy=False)
        if state["bit_generator"] != "MT19937":  # after `set_bit_generator`
            return State(repr(state).encode(), None, False)
        words = state["state"]["key"].astype("<u4").tobytes() + _pack([state["state"]["pos"]])
        # `seed` drops the sequence that the generator was born from.
        seeded = generator._bit_generator._seed_seq is None
        return State(words, state["gauss"] if state["has_gauss"] else None, seeded)

    def unseed(self) -> None:
        """Not by `seed()`, after which it would pass for seeded."""
        generator = self.generator
        generator.set_state(type(generator)(type(generator._bit_generator)()).get_state(legacy=False))

    def _write(self, generator: Any, state: State) -> None:
        *key, position = _unpack(state.words)
        generator.seed(0)
        generator.set_state(("MT19937", key, position, state.spare is not None, state.spare or 0.0))


class _Torch(Shared):
    def _read(self, generator: Any) -> State:
        words = generator.get_state()
        self._bytes_at(words, words.data_ptr(), words.numel())
        # A seed of its own choice has 47 bits or more.
        return State(bytes(self._viewed[1] or b""), None, generator.initial_seed() < 2**32)

    def _write(self, generator: Any, state: State) -> None:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state.words), dtype=torch.uint8))


def _pack(words: Any) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def _unpack(data: bytes) -> tuple[int, ...]:
    if len(data) != 4 * (_WORDS + 1) or (words := struct.unpack(f"<{_WORDS + 1}I", data))[-1] > _WORDS:
        raise ValueError("it is not the state of a Mersenne Twister")
    return words


PYTHON = _Python("random", "random", "_inst")
SHARED = {
    shared.name: shared
    for shared in (
        PYTHON,
        _NumPy("numpy.random", "numpy.random.mtrand", "_rand"),
        _Python("faker", "faker.generator", "random"),
        _Torch("torch", "torch", "default_generator"),
    )
}


def shared_states() -> dict[str, State]:
    """It runs twice for each batch of each step, and most of the generators are never loaded."""
    states, loaded = {}, sys.modules
    for name, shared in SHARED.items():
        if shared.module in loaded and (state := shared.state()):
            states[name] = state
    return states


def look(name: str) -> object:
    state = SHARED[name].state() if name in SHARED else None
    return state and state.plain


def states() -> dict[str, State]:
    """Of those that are loaded. Whether Python's was seeded is slow to tell, and is left until it matters."""
    found = ((shared, shared.state()) for shared in SHARED.values())
    return {
        shared.name: state._replace(seeded=state.seeded or shared.known_seeded)
        for shared, state in found
        if state
    }


@functools.lru_cache(len(SHARED))
def was_seeded(name: str, state: State) -> bool:
    """For one of `states`, in any process."""
    return bool(state.seeded) or SHARED[name].shows_a_seed(state)


def rewind(earlier: Mapping[str, State]) -> None:
    for name, state in earlier.items():
        if look(name) != state.plain and was_seeded(name, state):
            SHARED[name].restore(state)


def unseed_all() -> None:
    """Forks would otherwise all draw the same numbers."""
    for shared in SHARED.values():
        if shared is not PYTHON and shared.generator is not None:
            shared.unseed()


def _after_fork() -> None:
    PYTHON.known_seeded = False  # Python seeds it afresh in a child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
