"""An item's notes: what the client stores beside its bytes, which the manager does not read.

They may come from a server, so reading them raises one of `MALFORMED` for anything but this format.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cachemgr.item import Item
from cachemgr_client.data.provenance import Cost, Provenance, Skipped
from cachemgr_client.graph.step import Step

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
OBSERVER_VERSION = 2
"""It rises when steps are observed more closely, since earlier items may then rest on what went unseen."""


class Notes(NamedTuple):
    pace: float = 0.0
    """The speed of the host that computed it."""
    coding: float = 0.0
    """The seconds that encoding took, and so about what decoding will."""
    whole: bool = False
    """It is the small result of a whole stage."""
    always: bool = False
    """It was stored whatever that cost."""
    pickled: bool = False
    ttl: float | None = None
    """The shortest that applied."""
    kept: int = 0
    """How many of its steps were `keep=True`."""
    observer: int = 1
    bundles: tuple[int, str] | None = None
    """How many items the result takes, and its digest."""
    form: str | None = None
    """For a call: whether its value was a `list` or an `iterator`."""
    effects: Any = None
    """For a call: what a hit must do to the process, such as advancing a seeded generator."""
    facts: Mapping[str, Any] = {}

    @classmethod
    def of(cls, item: Item) -> "Notes":
        return cls(**{name: value for name, value in item.notes.items() if name in cls._fields})

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}


def provenance_notes(provenance: Provenance, covers: Sequence[Step]) -> dict[str, Any]:
    """A step goes by its place among those that the item covers."""
    places = {step.id: place for place, step in enumerate(covers)}
    seconds, records, failed = zip(*(provenance.costs.get(id, Cost()) for id in places), strict=True)
    notes = {"seconds": list(seconds), "records": list(records), "born": provenance.born}
    optional = {
        "expires": provenance.expires,
        "failed": list(failed) if any(failed) else None,
        "untracked": sorted([places[id], what] for id, what in provenance.untracked),
        "failures": [[places[each.step], *each[1:]] for each in provenance.skipped],
    }
    return notes | {name: value for name, value in optional.items() if value}


def provenance_of(item: Item, covers: Sequence[Step]) -> Provenance:
    notes, none = item.notes, [0] * len(covers)
    if len(notes["seconds"]) != len(covers):
        # The same steps, shared otherwise among the inputs of a join or a union.
        if notes.get("untracked") or notes.get("failed"):
            raise ValueError("its steps cannot be told apart")
        notes = notes | {"seconds": [*none[1:], sum(notes["seconds"])], "records": none}
    failed = notes.get("failed") or [notes.get("skipped", 0), *none[1:]]
    columns = map(float, notes["seconds"]), map(int, notes.get("records", none)), map(int, failed)
    # An item with no time of birth is of the first release, which knew one expiry for both kinds of ttl.
    expires = notes.get("expires") if "born" in notes else None if item.keep else item.expires
    return Provenance(
        {step.id: Cost(*cost) for step, *cost in zip(covers, *columns, strict=True)},  # type: ignore[arg-type]
        frozenset(item.side_inputs),
        None if expires is None else float(expires),
        float(notes.get("born") or item.created),
        frozenset((covers[at].id, str(what)) for at, what in notes.get("untracked", ())),
        tuple(Skipped(covers[at].id, str(s), int(n), str(e)) for at, s, n, e in notes.get("failures", ())),
    )
