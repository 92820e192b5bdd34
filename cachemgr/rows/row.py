"""What goes into a row table, and what comes out."""

from dataclasses import field
from typing import Any, NamedTuple

from cachemgr.item import SideInput
from cachemgr.quick_classes import quick_dataclass

KEY_BYTES = 16


class Row(NamedTuple):
    key: bytes
    value: bytes
    seconds: float
    side_inputs: tuple[SideInput, ...] = ()
    """Its own, besides those of its terms."""


@quick_dataclass(frozen=True, eq=False)
class Terms:
    """What the rows of one pack share. Rows under different terms never share a pack."""

    side_inputs: tuple[SideInput, ...] = ()
    keep: bool = False
    ttl: float | None = None
    """A row expires this long after it was added. A pack goes when its last row has."""
    expires: float | None = None
    """An absolute expiry besides."""
    job: str = ""
    label: str = ""
    notes: dict[str, Any] = field(default_factory=dict)
    """JSON-compatible data of the writer's own. A pack's item has these among its notes."""
    foreign: bool = False

    def expiry(self, created: float) -> float | None:
        """Of a row that was added then."""
        if self.ttl is None:
            return self.expires
        return created + self.ttl if self.expires is None else min(created + self.ttl, self.expires)


class FoundRow(NamedTuple):
    value: bytes
    seconds: float
    side_inputs: tuple[SideInput, ...]
    created: float
    """Rounded down to a millisecond."""
    terms: Terms
    pack: str
    """The key of the pack's item, or "" while the row is in the journal."""
