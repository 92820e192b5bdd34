"""Values whose pickled state leaves something out, or holds an address, a counter or a cache."""

import contextlib
import copy
import sys
from collections.abc import Callable
from typing import Any

from blake3 import blake3

from ..tokens import MISSING
from .rule import Rule, fields

_SPARSE_PARTS = ("data", "indices", "indptr", "coords", "row", "col")
_SPARSE_FLAGS = ("_has_sorted_indices", "_has_canonical_format", "has_canonical_format")
_PICKLE = b"\x80\x05\x95"


def _chain(error: BaseException) -> object:
    name = error.name if isinstance(error, AttributeError | NameError) else None
    parts = (error.__cause__, error.__context__, error.__suppress_context__ or None, name)
    return parts if any(part is not None for part in parts) else None


def _mask(array: Any) -> object:
    parts = (bool(array.hardmask), array._mask is sys.modules["numpy.ma"].nomask)
    return parts if any(parts) else None


def _default_fill_value(array: Any) -> Callable[[], dict[str, Any]] | None:
    """It is set when it is first asked for."""
    if array._fill_value is not None or array.dtype.names:
        return None
    default = sys.modules["numpy.ma"].default_fill_value(array)
    return lambda: (
        {"_fill_value": None} if array._fill_value is not None and array._fill_value == default else {}
    )


def _beyond_the_pixels(image: Any) -> object:
    parts: list[object] = []
    if image.palette is not None and image.palette.mode == "RGBA":
        parts.append(image.getpalette("RGBA"))
    # Seeking would change the image, so the other frames count by the bytes of the file.
    with contextlib.suppress(ValueError):  # it is closed, and they are out of reach
        if getattr(image, "is_animated", False):
            parts += [image.tell(), _encoded(image)]
    return parts or None


def _encoded(image: Any) -> object:
    file = getattr(image, "_fp", None) or image.fp
    if not hasattr(file, "getvalue") and hasattr(image, "_decoder"):  # WebP and AVIF take the bytes away
        return _frames(image)
    position = file.tell()
    try:
        file.seek(0)
        return blake3(file.read()).digest()
    finally:
        file.seek(position)


def _frames(image: Any) -> list[object]:
    current = image.tell()
    frames: list[object] = []
    for number in (*range(image.n_frames), current):
        image.seek(number)
        frames.append((blake3(image.tobytes()).digest(), image.info.get("duration")))
    return frames


def _functions_in_plan(plan: Any) -> object:
    """Polars pickles a function of the user's modules by its name alone."""
    state = plan.__getstate__()
    if _PICKLE not in state:
        return None
    from .pickled import users_globals

    starts, at = [], state.find(_PICKLE)
    while at >= 0:
        starts.append(at)
        at = state.find(_PICKLE, at + 1)
    return [found for start in starts for found in users_globals(memoryview(state)[start:])] or None


def _without(*names: str) -> Callable[[Any], Any]:
    return lambda state: {name: item for name, item in state.items() if name not in names}


def _uncounted(state: tuple[Any, ...]) -> tuple[Any, ...]:
    """The state of a tree of neighbours, less the four counters of its searches."""
    return (*state[:7], 0, 0, 0, 0, *state[11:])


def _before_sorting(matrix: Any) -> Callable[[], dict[str, Any]] | None:
    """Many of SciPy's reads first sort the entries in place, and add up duplicates."""
    if getattr(copy.copy(matrix), "has_canonical_format", True):
        return None
    before = copy.deepcopy(matrix)

    def earlier_parts() -> dict[str, Any]:
        ordered = copy.deepcopy(before)
        ordered.sum_duplicates()
        names, equal = vars(before).keys() & _SPARSE_PARTS, sys.modules["numpy"].array_equal
        same = matrix.dtype == ordered.dtype and all(equal(vars(matrix)[n], vars(ordered)[n]) for n in names)
        return {name: vars(before)[name] for name in names} if same else {}

    return earlier_parts


def _given_vocabulary(vectoriser: Any) -> Callable[[], dict[str, Any]] | None:
    """With a vocabulary given, the first `transform` copies it to where `fit` would have put one."""
    if getattr(vectoriser, "vocabulary", None) is None or hasattr(vectoriser, "vocabulary_"):
        return None
    return lambda: dict.fromkeys(("vocabulary_", "fixed_vocabulary_"), MISSING)


RULES = {
    "builtins.BaseException": Rule(adds=_chain, state=lambda state: state or None),
    "numpy.ma.MaskedArray": Rule(adds=_mask, tidies=_default_fill_value),
    "numpy.ma.core.MaskedArray": Rule(adds=_mask, tidies=_default_fill_value),
    "PIL.Image.Image": Rule(adds=_beyond_the_pixels),
    "pandas": Rule(caches=("_cache",)),
    "networkx": Rule(caches=("__networkx_cache__",)),
    "polars.lazyframe.frame.LazyFrame": Rule(adds=_functions_in_plan),
    "polars.expr.expr.Expr": Rule(adds=_functions_in_plan),
    "scipy.sparse._base._spbase": Rule(caches=_SPARSE_FLAGS, tidies=_before_sorting),
    "scipy.spatial._ckdtree.cKDTree": Rule(fields("data", "indices", "leafsize", "boxsize", "size")),
    "scipy.spatial._qhull.Delaunay": Rule(
        caches=("_transform", "_vertex_to_simplex", "_vertex_neighbor_vertices")
    ),
    "sklearn.feature_extraction.text._VectorizerMixin": Rule(
        state=_without("_stop_words_id"), tidies=_given_vocabulary
    ),
    "difflib.SequenceMatcher": Rule(caches=("matching_blocks", "opcodes", "fullbcount")),
    "tqdm.std.tqdm": Rule(lambda bar: getattr(bar, "iterable", None), displays=True),
}
for _tree in ("_kd_tree.KDTree", "_ball_tree.BallTree"):
    RULES.update({f"sklearn.neighbors.{_tree}{bits}": Rule(state=_uncounted) for bits in ("", "32", "64")})
