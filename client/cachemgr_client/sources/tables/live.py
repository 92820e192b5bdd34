"""The live objects among records in memory."""

import pickle
from collections.abc import Iterable
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any

from cachemgr_client.codec import Unsendable
from cachemgr_client.fingerprint import fingerprint
from cachemgr_client.fingerprint.modules import published_name


class _ClassFinder(pickle.Pickler):
    """Pickle knows how to reach every part of a value, and passes plain data at the speed of C."""

    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=id), protocol=5, buffer_callback=lambda buffer: None)
        self.found: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value is not tuple:
            if isinstance(value, type):
                self.found.append(value)
            return tuple, ()
        return NotImplemented


def classes_in(records: list[Any], known: Iterable[type]) -> dict[str, type]:
    """The user's classes in the records, and those that they refer to. Empty if all are known."""
    finder = _ClassFinder()
    try:
        finder.dump(records)
    except Exception as error:
        raise Unsendable(str(error)) from error
    seen = set(known)
    new = [kind for kind in finder.found if kind not in seen and not published_name(kind)]
    return fingerprint(partial(tuple, new)).classes if new else {}


def copied(record: Any) -> Any:
    """Its containers are new. Other objects, such as a lock or a connection, are shared."""
    try:
        return _copied(record)
    except RecursionError:
        return record


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _copied(member) for key, member in value.items()}
    if kind is list or kind is tuple:
        return kind(map(_copied, value))
    return kind(value) if kind is set or kind is bytearray else value
