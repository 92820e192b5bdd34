"""An exception in a user's function: its note, and its way from a worker to the caller."""

import io
import pickle
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from cachemgr_client.data.errors import UserError
from cachemgr_client.data.places import AT_OR_AFTER
from cachemgr_client.graph.step import Step

_MAX_CAUSES = 20


def blame(
    error: Exception, step: Step, place: str = "", occasion: str = "", record: Sequence[Any] = ()
) -> UserError:
    """`place` begins with "at or after" where the very record is not known.

    After a sort or a join there is none. The note then shows the `record`, which stays out of the history.
    """
    shown = step.inputs[0] if step.kind.aside else step
    kind = shown.kind.part_of or shown.kind.name
    name = kind if shown.label == shown.kind.name else f"{kind}({shown.label})"
    where = place and (f", {place}" if place.startswith(AT_OR_AFTER) else f", at {place}")
    if record and not place:
        where = f", on {reprlib.repr(record[0])}"
    error.add_note(f"in operation {shown.number}, {name}{where}{occasion}")
    if shown.kind.takes_pairs and "unpack" in str(error):
        error.add_note(f"{kind} takes (key, value) pairs")
    return UserError(error, kind if shown.kind.hidden else shown.label, place)


def pack_error(error: BaseException, classes: Mapping[str, type]) -> bytes:
    """Pickle alone loses the traceback, and fails on a class whose `__init__` has its own parameters."""
    import tblib

    wrapped = (error.step, error.place) if isinstance(error, UserError) else None
    link: BaseException | None = error.error if isinstance(error, UserError) else error
    chain: list[tuple[Any, ...]] = []
    while link is not None and len(chain) < _MAX_CAUSES:
        traceback = link.__traceback__ and tblib.Traceback(link.__traceback__).to_dict()
        attributes = {name: _dumps(value, classes) for name, value in vars(link).items()}
        parts = (_dumps(link, classes), _dumps(type(link), classes), _dumps(link.args, classes))
        chain.append((*parts, str(link), attributes, traceback, link.__cause__ is not None))
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return pickle.dumps((wrapped, chain))


def unpack_error(data: bytes, classes: Mapping[str, type]) -> BaseException:
    import tblib

    wrapped, chain = pickle.loads(data)
    earlier: Any = None
    for whole, kind, arguments, text, attributes, traceback, caused in reversed(chain):
        error = _loads(whole, classes)
        if error is None or str(error) != text:
            cls = _loads(kind, classes) or RuntimeError
            error = cls.__new__(cls)
            error.args = _loads(arguments, classes) or (text,)
        vars(error).update({name: _loads(value, classes) for name, value in attributes.items()})
        error.__traceback__ = traceback and tblib.Traceback.from_dict(traceback).as_traceback()
        setattr(error, "__cause__" if caused else "__context__", earlier)
        earlier = error
    return UserError(earlier, *wrapped) if wrapped else earlier


def _dumps(value: object, classes: Mapping[str, type]) -> bytes | None:
    """The job's own classes go by name, so that the caller's `except` clause knows them."""
    import cloudpickle

    names = {id(kind): name for name, kind in classes.items()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> str | None:
            return names.get(id(part))

    file = io.BytesIO()
    try:
        Pickler(file).dump(value)
    except Exception:
        return None
    return file.getvalue()


def _loads(data: bytes | None, classes: Mapping[str, type]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> type:
            return classes[name]

    try:
        return Unpickler(io.BytesIO(data or b"")).load()
    except Exception:
        return None
