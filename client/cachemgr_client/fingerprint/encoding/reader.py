"""A walk that can turn the variables of the unit at hand into tokens."""

import functools

from ..reach import Reach
from ..tokens import Obstacle, Token
from .encoder import Encoder


class Reader(Reach):
    @functools.cached_property
    def encoder(self) -> Encoder:
        return Encoder(self, self.watch)

    def value(self, value: object, name: str, key: str | None) -> Token:
        """The token of a variable of the current unit. Under a version it counts as data if it has a key."""
        unit = self.current
        try:
            token = self.encoder.encode(value, name, unit.scope)
        except Obstacle as obstacle:
            self.refuse(obstacle.name, obstacle.why)
            del self.encoder  # it has unfinished values
            return None
        unit.values.update(self.encoder.attributes)
        unit.values[name] = token
        if key is not None:
            unit.data.append((key, token))
        return token
