"""The user's functions, classes and modules that a pickle names, found without running any of it."""

import contextlib
import io
import pickle
import sys
from typing import Any

from ..modules import is_local_module


class _Inert:
    """Stands in for whatever a pickle would call or build."""

    def __new__(cls, *arguments: object, **keywords: object) -> "_Inert":
        return super().__new__(cls)

    def __call__(self, *arguments: object) -> "_Inert":
        return _Inert()

    __setstate__ = __setitem__ = append = extend = add = __call__


class _Lister(pickle.Unpickler):
    def __init__(self, data: memoryview) -> None:
        super().__init__(io.BytesIO(data))
        self.found: list[object] = []

    def find_class(self, module: str, name: str) -> Any:
        if name == "subimport":  # how cloudpickle names a module
            return self._note
        self._note(module, name.partition(".")[0])
        return _Inert

    def _note(self, module_name: str, name: str | None = None) -> None:
        if is_local_module(module := sys.modules.get(module_name)):
            self.found.append(vars(module).get(name) if name else module)


def users_globals(data: memoryview) -> list[object]:
    lister = _Lister(data)
    with contextlib.suppress(Exception):  # data that only began like a pickle
        lister.load()
    return lister.found
