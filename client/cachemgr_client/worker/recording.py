"""The storing decision for a step in the middle of a stage, made while the step runs."""

from typing import Any

from cachemgr_client.codec import Codec, Unsendable
from cachemgr_client.data.pieces import Piece
from cachemgr_client.limits import Clock
from cachemgr_estimator.decisions import should_store
from cachemgr_estimator.rates import Link

# The encoding that is risked on finding out whether a step is worth storing.
_TRIAL_SECONDS = 0.001
# Giving up halfway wastes what was encoded, so a step that passed its trial may fall somewhat short later.
_LENIENCE = 1.5


class Recording:
    """Encodes a step's output for as long as that looks like paying.

    Decoding takes about as long as encoding, so `seconds` is the estimate of both.
    """

    def __init__(self, codec: Codec, clock: Clock, chance: float | None, known_rate: float | None) -> None:
        """No `chance` means that it is stored at any cost. `known_rate` is from a split that did not pay."""
        self._codec = codec
        self._clock = clock
        self._writer: Any = None
        self._chance = chance
        self._known_rate = known_rate
        self._lenience = 1.0
        self.alive = True
        self.seconds = 0.0
        self.records = 0
        self.obstacle: str | None = None

    @property
    def rate(self) -> float | None:
        return self.seconds / self.records if self.records else self._known_rate

    def cost_again(self, recompute_seconds: float) -> float:
        """What later steps' items could save of the cost so far."""
        return min(recompute_seconds, self.seconds) if self.alive else recompute_seconds

    def add(self, batch: list[Any], recompute_seconds: float) -> None:
        """`recompute_seconds` is the cost of the output so far, from the nearest earlier item."""
        if self._writer is None:
            if not self._pays(recompute_seconds, (self._known_rate or 0.0) * len(batch), 0.0):
                self.alive = False
                return
            self._writer = self._codec.writer()
        if self.seconds > _TRIAL_SECONDS:
            self._lenience = _LENIENCE
        # Processor time, so that being descheduled once does not condemn a step for the whole run.
        began = self._clock.processor()
        try:
            self._writer.add(batch)
        except Unsendable as error:
            self.obstacle = str(error)
        self.seconds += self._clock.processor() - began
        self.records += len(batch)
        if self.obstacle or (
            self.seconds > _TRIAL_SECONDS and not self._pays(recompute_seconds, self.seconds, 0.0)
        ):
            self.alive, self._writer = False, None

    def finish(self, recompute_seconds: float, disk: Link) -> Piece | None:
        self.alive = self.alive and self._pays(recompute_seconds, self.seconds, disk.latency)
        if not self.alive:
            return None
        began = self._clock.processor()
        piece = Piece.of((self._writer or self._codec.writer()).finish())
        self.seconds += self._clock.processor() - began
        self.obstacle = piece.unstorable
        pays = self._pays(recompute_seconds, self.seconds, disk.seconds(piece.length))
        self.alive = pays and not self.obstacle
        return piece if self.alive else None

    def _pays(self, recompute: float, coding: float, disk: float) -> bool:
        cost = coding + disk
        return self._chance is None or should_store(self._lenience * self._chance, recompute, cost, cost)
