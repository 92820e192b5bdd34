"""The table of operators. All that the rest of the code knows about one is in its row."""

from enum import Enum, auto
from typing import NamedTuple


class Shape(Enum):
    SOURCE = auto()
    """It has no input, and reads splits."""
    NARROW = auto()
    """It sees one leaf at a time."""
    TREE = auto()
    """It ends a stage, and merging shrinks its output, so inner results are worth storing."""
    FLAT = auto()
    """It ends a stage, and the outputs of all leaves are merged at once."""
    SEGMENTED = auto()
    """Like FLAT, but runs of leaves that share no key with the others are merged apart."""
    APART = auto()
    """It ends a stage, and the leaves' outputs are not merged."""
    FIRST = auto()
    """It ends a stage as soon as it has enough records."""
    UNION = auto()
    JOIN = auto()


class Kind(NamedTuple):
    name: str
    """It is part of every key."""
    shape: Shape
    operator: str = ""
    """The class that does the work, as `module.Class` under `operators/`."""
    arguments: int | None = 1
    """How many its function is called with, where that is fixed."""
    answer: str = ""
    """For one that calls its function for each record: the form in which a row holds the answer."""
    outputs: tuple[int, int | None] = (0, None)
    """The fewest and the most records that it gives for one."""
    gathers: bool = False
    """It gives one record for a key, which holds all that key's values."""
    keeps_order: bool = False
    """It ends a stage and leaves records where they were, so a new one changes only the part it is in."""
    takes_pairs: bool = False
    exact: bool = False
    """However its input is cut into leaves, it gives one result. A user's reducer may round differently."""
    hidden: bool = False
    """The user did not ask for it as a step, so reports leave it out."""
    part_of: str = ""
    """For a step that does some of another's work: the name under which its time and errors are told."""
    aside: bool = False
    """It only describes the output of the step before it, which takes its errors. No split counts for it."""


_NARROW, _ONE = Shape.NARROW, (1, 1)

MAP = Kind("map", _NARROW, "narrow.Map", answer="value", outputs=_ONE, exact=True)
TYPES = MAP._replace(part_of="read_csv")
FLAT_MAP = Kind("flat_map", _NARROW, "narrow.FlatMap", answer="list", exact=True)
FILTER = Kind("filter", _NARROW, "narrow.Filter", answer="truth", outputs=(0, 1), exact=True)
MAP_VALUES = Kind("map_values", _NARROW, "narrow.MapValues", 1, "value", _ONE, takes_pairs=True, exact=True)
WITH_FIELD = Kind("with_field", _NARROW, "narrow.WithField", None, "value", _ONE, exact=True)
SAMPLE = Kind("sample", _NARROW, "narrow.Sample", outputs=(0, 1), exact=True)
MAP_BATCHES = Kind("map_batches", _NARROW, "batches.MapBatches")

COUNT_BY_VALUE = Kind("count_by_value", Shape.TREE, "combiners.Counts", exact=True)
REDUCE_BY_KEY = Kind("reduce_by_key", Shape.TREE, "combiners.Folds", arguments=2, takes_pairs=True)
TOP = Kind("top", Shape.TREE, "combiners.Top", exact=True)
REDUCE = Kind("reduce", Shape.TREE, "combiners.Fold", arguments=2)
COUNT = Kind("count", Shape.TREE, "combiners.Total", exact=True)
SORT_BY = Kind("sort_by", Shape.FLAT, "combiners.Keyed", outputs=_ONE)
GROUP_BY_KEY = Kind("group_by_key", Shape.SEGMENTED, "combiners.Groups", gathers=True, takes_pairs=True)
DISTINCT = Kind("distinct", Shape.SEGMENTED, "combiners.Firsts", keeps_order=True)
KEY_CODES = Kind("key_codes", Shape.APART, "segments.KeyCodes", hidden=True, aside=True)

LIMIT = Kind("limit", Shape.FIRST)
TAKE = Kind("take", Shape.FIRST, hidden=True)
UNION = Kind("union", Shape.UNION)
JOIN = Kind("join", Shape.JOIN, "join.FieldJoin")
JOIN_BY_KEY = Kind("join_by_key", Shape.JOIN, "join.PairJoin")
JOIN_SIDE = Kind(
    "join_side", Shape.APART, "join_sides.Side", outputs=_ONE, keeps_order=True, hidden=True, part_of="join"
)

# `wrap` and `cached` are chains over one leaf that their caller holds.
INPUT = Kind("input", Shape.SOURCE, hidden=True)
WRAP = Kind("wrap", _NARROW)
CACHED = Kind("cached", _NARROW, arguments=None, answer="call")


def reader(name: str) -> Kind:
    return Kind(name, Shape.SOURCE, exact=True)
