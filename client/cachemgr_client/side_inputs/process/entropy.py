"""Chance from the operating system: a generator whose seed turns out to be None, or a library's id."""

import sys
from types import FrameType
from typing import Any

from cachemgr_client.side_inputs import callers
from cachemgr_client.side_inputs.process.notes import doubt, entered, listening, note_seeding, note_untracked
from cachemgr_client.side_inputs.scan.rules import RETRIES
from cachemgr_client.side_inputs.threads import unobserved

_HERE = __name__.rpartition(".")[0]
# These make generators for names, waits and copies, and never for what they return.
_HOUSEKEEPERS = frozenset(
    {"tempfile", "copy", "logging", "ipykernel", "sentry_sdk", "opentelemetry", "stamina"}
)
# And these draw unique names for files, columns, tasks, messages and connections.
_NAMERS = _HOUSEKEEPERS | frozenset(
    """multiprocessing concurrent asyncio joblib loky dask distributed ray fsspec duckdb pyarrow polars pandas
    narwhals xarray zarr h5py sklearn scipy torch transformers datasets huggingface_hub numba jax xgboost
    lightgbm matplotlib plotly altair bokeh openpyxl xlsxwriter sqlalchemy filelock jupyter_client IPython
    ipywidgets comm zmq tqdm rich loguru pydantic pydantic_core""".split()  # noqa: SIM905
)
_DRAW_INCIDENTALLY = RETRIES | {"multiprocessing", "joblib", "loky", "distributed", "tornado", "filelock"}


def _drawer(frame: FrameType | None, call: str, quiet: frozenset[str] = _HOUSEKEEPERS) -> str | None:
    """The call to name, or None where the chance is not the step's concern or the scan has judged it."""
    every = listening()
    for at in callers.outward(frame) if every else ():
        code, module = at.f_code, str(at.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if callers.is_users(code.co_filename):
            # A SystemRandom is judged where it is made, and draws elsewhere.
            judged = (code.co_filename, at.f_lineno) in every[-1].facts.judged
            judged |= quiet is _NAMERS and call.startswith("random.") and bool(every[-1].facts.judged)
            return None if judged else f"unseeded randomness ({call})"
        if callers.is_own(code.co_filename):
            if not module.startswith(
                _HERE
            ):  # the step is itself a library's function, or this is our own work
                return f"unseeded randomness ({call})" if at is not frame else None
        elif callers.is_import(at) or package in quiet or module == "numpy.random._pickle":
            return None
        elif not code.co_name.startswith(("_", "<")):
            call = f"{package}.{code.co_name}"
    return None


def _note(call: str, quiet: frozenset[str] = _HOUSEKEEPERS) -> None:
    if what := _drawer(sys._getframe(3), call, quiet):
        note_untracked(what)


def urandom(original: Any, size: int, /) -> Any:
    _note("os.urandom", _NAMERS)
    return original(size)


def new_generator(original: Any, self: Any, x: Any = None) -> None:
    if x is None and type(self).__name__ != "SystemRandom":
        _note("random.Random")
    original(self, x)


def seed(name: str, original: Any, /, *args: Any, **keywords: Any) -> Any:
    if next(iter((*args, *keywords.values())), None) is None:
        _note(f"{name}.seed")
    else:
        note_seeding(name)
    return original(*args, **keywords)


def draw(original: Any, /, *args: Any) -> Any:
    """A generator that has moved does not say who drew: the step, a library's retry, or another thread."""
    _note_drawer()
    try:
        return original(*args)
    finally:  # a step may have begun in another thread meanwhile
        _note_drawer()


def _note_drawer() -> None:
    if undecided := [notes for notes in entered if True not in notes.drawers]:
        drawing = () if _is_incidental(sys._getframe(3)) else listening()
        for notes in undecided:
            notes.drawers.add(notes in drawing)


def _is_incidental(caller: FrameType) -> bool:
    """Whether a library draws for a wait, for a name or as it is imported."""
    frames = (
        at for at in callers.outward(caller) if at.f_globals.get("__name__") not in ("random", __name__)
    )
    for depth, at in enumerate(frames):
        filename, package = at.f_code.co_filename, str(at.f_globals.get("__name__")).partition(".")[0]
        if callers.is_import(at) or (depth == 0 and package in _DRAW_INCIDENTALLY):
            return True
        if callers.is_users(filename) or (callers.is_own(filename) and depth):
            break
    return False


class _Provisional(int):
    """`RandomState(7)` asks for entropy too, and drops it before it returns. `RandomState(None)` keeps it."""

    place: tuple[int, int]
    doubt: list[str]

    def __del__(self, frame_at: Any = sys._getframe) -> None:
        frame = frame_at().f_back
        if frame and (id(frame), frame.f_lasti) == self.place:
            self.doubt.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def numpy_entropy(original: Any, bits: int) -> int:
    caller = sys._getframe(2)
    what = _drawer(caller, "a NumPy generator")
    with unobserved():
        entropy: int = original(bits)
    if what and "RandomState" in caller.f_code.co_names:
        entropy = _Provisional(entropy)
        entropy.place, entropy.doubt = (id(caller), caller.f_lasti), doubt(what)
    elif what:
        note_untracked(what)
    return entropy
