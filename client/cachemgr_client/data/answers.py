"""What a step's function gave for single records.

An answer is a byte of flags and an encoded value. Rows store it as it is, so this is a stored format.
"""

from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from cachemgr.item import SideInput
from cachemgr.quick_classes import quick_dataclass
from cachemgr_client.data.provenance import Cost, Provenance, earliest

FAILED = 1
"""The value is the text of an exception."""
CHANGED = 2
"""The function changed what it was given. The value is a pair of that, and of what it returned."""
PICKLED = 4


class LiveAnswer(NamedTuple):
    """One that cannot be encoded, and so cannot leave its process."""

    flags: int
    value: Any


Answer = bytes | LiveAnswer


class Computed(NamedTuple):
    answer: Answer
    seconds: float
    side_inputs: tuple[SideInput, ...] = ()
    """Those that this call alone read."""
    expires: float | None = None
    storable: bool = True


@quick_dataclass(slots=True)
class Filled:
    """The outcome of calling a step's function on some records. An exception ends it early."""

    rows: list[Computed] = field(default_factory=list)
    shared: Provenance = field(default_factory=Provenance)
    """What all its rows depend on."""
    outputs: int = 0
    """The records that the step gives for them."""
    error: Any = None
    """What the call for the next record raised. It is packed while it crosses between processes."""
    unstorable: str | None = None
    """Why an answer is live."""
    changed: str | None = None
    """A captured variable that the calls changed."""
    check_seconds: float = 0.0
    """What finding that out took."""
    options_set: frozenset[str] = frozenset()
    """The options of libraries that the calls left changed, as a loader's may."""

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @classmethod
    def joined(cls, parts: Iterable["Filled"]) -> "Filled":
        whole = cls()
        for part in parts:
            whole.rows += part.rows
            whole.shared.add(part.shared)
            whole.outputs += part.outputs
            whole.options_set |= part.options_set
            whole.unstorable, whole.changed = (
                whole.unstorable or part.unstorable,
                whole.changed or part.changed,
            )
            if part.error:
                whole.error = part.error
                break
        return whole


def provenance_of_rows(step: int, rows: Sequence[Computed]) -> Provenance:
    """What these answers cost, and what they depend on besides what they share."""
    provenance = Provenance({step: Cost(sum(row.seconds for row in rows), len(rows))})
    provenance.side_inputs = frozenset(side for row in rows for side in row.side_inputs)
    for row in rows:
        provenance.expires = earliest(provenance.expires, row.expires)
        provenance.tainted |= not row.storable
    return provenance
