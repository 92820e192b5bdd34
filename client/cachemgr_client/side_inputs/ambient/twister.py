"""Tells from the state of a `random.Random` whether it was given a seed, which Python does not record.

Seeding mixes a key, repeated, into the 624 words of a Mersenne Twister. A seed makes a key of a few words,
and the operating system gives one of 624. Both drawing and mixing can be undone, so the state is wound
back until a repeated key shows. Either mistake is safe: a generator taken for unseeded holds the result,
and one taken for seeded has a state that never matches.
"""

import functools
import struct
from collections.abc import Sequence

_WORDS, _SHIFT, _MATRIX = 624, 397, 0x9908B0DF
_WORD = 0xFFFFFFFF
_STRIDE = 208  # words undone at once: a third of the state, and under 624 - 397

MAX_TURNS = 2048
"""How far back it looks. A turn is 312 calls of `random()`."""
# A number makes a key of one or two words, and text one of 17 or more, which takes longer to see.
_SHORT_WINDOW, _LONG_WINDOW, _LONG_TURNS = 5, 96, 64

_ONES = sum(1 << 32 * lane for lane in range(_STRIDE))
_ALL, _TOPS, _RESTS = _ONES * _WORD, _ONES << 31, _ONES * (_WORD >> 1)
_STATE = (1 << 32 * _WORDS) - 1


def was_seeded(words: Sequence[int], unseeded: Sequence[int] | None = None) -> bool:
    """`unseeded` is an earlier state that is known not to have been, where the search may stop."""
    state = _packed(words)
    known = unseeded and _packed(unseeded) >> 32
    for turn in range(MAX_TURNS):
        if state >> 32 == known:
            break
        if _shows_a_key(state, _LONG_WINDOW if turn < _LONG_TURNS else _SHORT_WINDOW):
            return True
        for _ in range(_WORDS // _STRIDE):
            state = _wound_back(state)
    return False


def _packed(words: Sequence[int]) -> int:
    return int.from_bytes(struct.pack(f"<{_WORDS}I", *words[:_WORDS]), "little")


def _wound_back(state: int) -> int:
    """Word k + 624 is made of word k + 397, the top bit of word k and the rest of word k + 1."""
    mixed = state >> 32 * (_WORDS - _STRIDE) ^ (state >> 32 * (_SHIFT - _STRIDE)) & _ALL
    odd = mixed >> 31 & _ONES
    joined = (mixed ^ odd * _MATRIX) << 1 | odd
    later = (state >> 31 << 31) << 32 * _STRIDE & _STATE
    return later | joined & _TOPS | (joined & _RESTS) << 32


def _shows_a_key(state: int, window: int) -> bool:
    count = window + 4
    words = struct.unpack(f"<{count}I", (state & (1 << 32 * count) - 1).to_bytes(4 * count, "little"))
    keyed = {at: (words[at] + at ^ _spread(words[at - 1], 1566083941)) & _WORD for at in range(3, count)}
    start = _unkeyed()
    key = [keyed[at] - (start[at] ^ _spread(keyed[at - 1], 1664525)) & _WORD for at in range(4, count)]
    return any(key[period : period + 2] == key[:2] for period in range(1, window - 1))


def _spread(word: int, factor: int) -> int:
    return (word ^ word >> 30) * factor


@functools.cache
def _unkeyed() -> list[int]:
    words = [19650218]
    for at in range(1, _LONG_WINDOW + 4):
        words.append(_spread(words[-1], 1812433253) + at & _WORD)
    return words
