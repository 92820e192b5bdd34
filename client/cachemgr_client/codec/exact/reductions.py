"""Reductions for the values that pickle, left to itself, would give back changed.

It goes wrong in two ways. A subclass inherits a reduction that calls its own constructor and methods
with what was meant for its base's. And a library's reduction leaves out what it does not know of.
Every other value is left to pickle, so that its bytes stay as they are.
"""

import enum
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import lru_cache, partial
from traceback import walk_tb
from typing import Any

from cachemgr_client.codec import classes
from cachemgr_client.codec.exact import rebuilding
from cachemgr_client.codec.exact.ownership import has_hook, is_librarys, is_users
from cachemgr_client.fingerprint.modules import is_local_module

PROTOCOL = 5
Reducer = Callable[[Any], Any]
"""Gives what `__reduce__` would, or NotImplemented."""

_CHANGEABLE: tuple[Any, ...] = (OrderedDict, defaultdict, Counter, dict, list, deque, set, bytearray)
_CONSTANT: tuple[Any, ...] = (tuple, frozenset, str, bytes, int, float, complex)
_CALLED_FOR_CONTENTS = {"__new__", "__iter__", "__setitem__", "items", "append", "extend"}
_CALLED_TO_CONSTRUCT = {"__init__", "__getitem__", "keys", "update"}


@lru_cache(maxsize=1024)
def reducer_for(kind: type) -> Reducer | None:
    """None for a class whose instances pickle gives back as they were."""
    if kind is memoryview:
        return _view
    if kind is types.TracebackType:
        return _traceback
    if kind is object:
        return _sentinel
    if issubclass(kind, type | types.FunctionType | types.ModuleType | enum.Enum):
        return None
    if issubclass(kind, getattr(sys.modules.get("PIL.Image"), "Image", ())):
        from cachemgr_client.codec.exact import images

        return images.reduce_image if images.is_pillows(kind) else None
    hooked = [base for base in kind.__mro__[:-1] if has_hook(base)]
    if any(map(is_users, hooked)):
        return None  # the user has said what to keep, and may have left out a secret
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return _array
    if not classes.is_python_class(kind):
        return None
    base = next((base for base in kind.__mro__ if base in _CHANGEABLE or base in _CONSTANT), None)
    if base is not None and all(issubclass(base, each) for each in hooked) and _adds_only_python(kind, base):
        return partial(_container, base, _overrides(kind, base))
    if hooked:
        return _library_object
    compared_by_identity = all("__eq__" not in vars(base) for base in kind.__mro__[:-1])
    return _sentinel if compared_by_identity and is_users(kind) and _adds_only_python(kind, object) else None


def _adds_only_python(kind: type, base: type) -> bool:
    return all(classes.is_python_class(each) for each in kind.__mro__ if not issubclass(base, each))


def _overrides(kind: type, base: Any) -> bool:
    """Whether pickle would run the subclass's methods on contents that have been through them once."""
    constructs = base.__reduce__ is not object.__reduce__ or base is bytearray
    called = _CALLED_FOR_CONTENTS | _CALLED_TO_CONSTRUCT if constructs else _CALLED_FOR_CONTENTS
    own = kind.__mro__[: kind.__mro__.index(base)]
    return any(not called.isdisjoint(vars(each)) for each in own if "_field_defaults" not in vars(each))


def _container(base: Any, overrides: bool, value: Any) -> Any:
    kind = type(value)
    namespace = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else None
    attributes = None if namespace is value else _python_attributes(value)
    drops = base in (Counter, defaultdict)
    if not (overrides or attributes is None or (attributes and (drops or _trips_pickle(kind, base)))):
        return NotImplemented
    if base in _CONSTANT:
        arguments = (list(base.__iter__(value)),) if base is frozenset else base.__getnewargs__(value)
        arguments = (tuple(tuple.__iter__(value)),) if base is tuple else arguments
        return (
            rebuilding.constructed,
            (kind, base, arguments),
            attributes,
            None,
            None,
            rebuilding.set_attributes,
        )
    if issubclass(base, dict):
        keys = OrderedDict.__iter__(value) if base is OrderedDict else dict.__iter__(value)
        contents = [(key, dict.__getitem__(value, key)) for key in keys]
    else:
        contents = list(base.__iter__(value))
    setting = value.default_factory if base is defaultdict else value.maxlen if base is deque else None
    state = (base, contents, setting, attributes)
    empty = dict if base is Counter else base  # a Counter's constructor calls `update`
    return rebuilding.constructed, (kind, empty, ()), state, None, None, rebuilding.set_contents


def _trips_pickle(kind: type, base: Any) -> bool:
    """Pickle sets slots through `__setattr__`, and asks an empty instance for `__setstate__`."""
    if hasattr(kind, "__setstate__"):
        return False
    if not kind.__dictoffset__ and kind.__setattr__ is not base.__setattr__:
        return True
    try:
        return hasattr(kind, "__getattr__") and hasattr(base.__new__(kind), "__setstate__")
    except Exception:  # as from `__getattr__ = dict.__getitem__`
        return True


def _python_attributes(value: Any) -> dict[str, Any]:
    """Without the fields of a class written in C, such as a complex number's parts."""
    kind: type = type(value)
    slots = classes.slots_of(kind)
    return {
        name: held
        for name, held in classes.attributes_of(value).items()
        if name not in slots or "__slots__" in vars(slots[name].__objclass__)
    }


def _foreign_attributes(value: Any, library: type) -> dict[str, Any]:
    return {name: held for name, held in _python_attributes(value).items() if not is_librarys(library, name)}


def _library_object(value: Any) -> Any:
    kind: type = type(value)
    base = _standard_constructor(kind)
    # What a subclass's constructor would have set is carried too, since it will not be called.
    foreign = _foreign_attributes(value, base or kind)
    if not foreign and base is None:
        return NotImplemented
    reduced = value.__reduce_ex__(PROTOCOL)
    if isinstance(reduced, str):
        return NotImplemented
    if base is not None and reduced[0] is kind:
        reduced = (rebuilding.constructed, (kind, base, reduced[1]), *reduced[2:])
    return rebuilding.with_attributes(reduced, foreign)


@lru_cache(maxsize=1024)
def _standard_constructor(kind: type) -> type | None:
    """The standard class, such as `date`, whose constructor a subclass has replaced."""
    makers = [base for base in kind.__mro__[:-1] if "__new__" in vars(base) or "__init__" in vars(base)]
    standard = [base for base in makers if base.__module__.partition(".")[0] in sys.stdlib_module_names]
    if not standard or standard[0] is makers[0] or not _adds_only_python(kind, standard[0]):
        return None
    hooked = [base for base in kind.__mro__[:-1] if has_hook(base)]
    return standard[0] if all(issubclass(standard[0], base) for base in hooked) else None


def _array(array: Any) -> Any:
    foreign = _foreign_attributes(array, type(array))
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        foreign |= _mask_settings(array)
    if array.dtype.byteorder in "<>" and not array.dtype.isnative and not _is_sent_as_buffer(array):
        native = array.astype(array.dtype.newbyteorder("="))  # as NumPy would give it back
        return rebuilding.with_attributes((rebuilding.converted, (native, array.dtype)), foreign)
    if not foreign or isinstance(reduced := array.__reduce_ex__(PROTOCOL), str):
        return NotImplemented
    return rebuilding.with_attributes(reduced, foreign)


def _is_sent_as_buffer(array: Any) -> bool:
    return type(array) is sys.modules["numpy"].ndarray and array.flags.forc and array.dtype.kind not in "mM"


def _mask_settings(array: Any) -> dict[str, Any]:
    own = vars(array)
    settings = {name: own[name] for name in ("_hardmask", "_optinfo", "_basedict") if own.get(name)}
    if own.get("_mask") is sys.modules["numpy.ma"].nomask:
        settings["_mask"] = own["_mask"]
    return settings


def _sentinel(value: Any) -> Any:
    """An object with no state, that a module of the user's has a name for."""
    kind = type(value)
    if classes.attributes_of(value):
        return NotImplemented
    homes = list(sys.modules) if kind is object else [kind.__module__]
    for home in homes:
        if is_local_module(module := sys.modules.get(home)):
            for name, held in list(vars(module).items()):
                if held is value:
                    return rebuilding.sentinel, (kind, home if kind is object else None, name)
    return NotImplemented


def _view(view: memoryview) -> Any:
    data = view.tobytes() if view.readonly else bytearray(view.tobytes())
    return rebuilding.view_of, (data, view.format, view.shape)


def _traceback(traceback: types.TracebackType) -> Any:
    """Its files, functions and lines, without the frames' variables."""
    places = [(frame.f_code.co_filename, frame.f_code.co_name, line) for frame, line in walk_tb(traceback)]
    return rebuilding.traceback_through, (places,)
