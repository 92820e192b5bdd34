"""The fallback for every other type. The job's classes go by their stable names, not by module."""

import io
import pickle
import types
from collections.abc import Mapping
from functools import cache
from typing import Any

from cachemgr_client.codec.errors import Unreadable, Unsendable
from cachemgr_client.codec.exact import exceptions
from cachemgr_client.codec.exact.reductions import PROTOCOL, reducer_for
from cachemgr_client.codec.nodes import Traits
from cachemgr_client.fingerprint.kinds import registered_reducer


def job_class(name: str) -> type:
    """Stands in a pickle for a class of the job's. Only `_Unpickler` can resolve it."""
    raise Unreadable(f"the records hold a {name}, a class that this job does not refer to")


def rebuilt_exception(cls: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    """Without its own constructor, which would take the finished message for its argument."""
    bases = (base for base in cls.__mro__ if issubclass(base, BaseException))
    base: Any = next(
        base for base in bases if types.FunctionType not in map(type, (base.__init__, base.__new__))
    )
    error: BaseException = base.__new__(cls, *arguments)
    base.__init__(error, *arguments)
    return error


def _reduce_exception(error: Any) -> Any:
    reduced = error.__reduce_ex__(PROTOCOL)
    if isinstance(reduced, str):
        return reduced
    if exceptions.is_misbuilt(type(error)):
        reduced = rebuilt_exception, reduced[:2], *reduced[2:]
    return exceptions.completed(error, reduced)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, classes: Mapping[str, type]) -> None:
        super().__init__(io.BytesIO(data))
        self.classes = classes
        self.from_script: str | None = None

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, job_class.__name__):
            classes = self.classes
            return lambda stable: classes[stable] if stable in classes else job_class(stable)
        if module == "__main__":
            self.from_script = name
        return super().find_class(module, name)


def loads(data: bytes, classes: Mapping[str, type]) -> Any:
    return _Unpickler(data, classes).load()


@cache
def _pickler() -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        names: Mapping[type, str]
        traits: Traits

        def reducer_override(self, value: Any) -> Any:
            self.traits.met[value if isinstance(value, type) else type(value)] = None
            if isinstance(value, type) and value in self.names:
                self.traits.classes = True
                return job_class, (self.names[value],)
            if isinstance(value, io.TextIOWrapper):  # cloudpickle would send its text as a StringIO
                raise TypeError("cannot pickle an open file")
            reduced = super().reducer_override(value)
            self.traits.unstorable = self.traits.unstorable or _why_unstorable(value, reduced)
            kind: type = type(value)
            if reduced is not NotImplemented:
                return reduced
            if issubclass(kind, BaseException) and not registered_reducer(kind):
                return _reduce_exception(value)
            # cloudpickle would turn a memoryview into bytes. Its other entries, and the user's, stand.
            overruled = kind in (memoryview, types.TracebackType)  # tblib's entry for tracebacks recurses
            if (reducer := reducer_for(kind)) and (overruled or kind not in self.dispatch_table):
                return reducer(value)
            return NotImplemented

    return Pickler


def _why_unstorable(value: Any, reduced: Any) -> str | None:
    if type(value) is object:
        return "it holds a bare object(), which equals nothing in another process"
    if reduced is NotImplemented or value.__module__ == "builtins":
        return None
    if isinstance(value, types.FunctionType):
        what = "a lambda" if value.__name__ == "<lambda>" else f"the function {value.__qualname__}"
        return f"it holds {what}, which another process cannot import"
    return f"it holds the class {value.__qualname__}, which another process cannot import"


class Pickling:
    def __init__(self, classes: Mapping[str, type], names: Mapping[type, str], traits: Traits) -> None:
        self._classes = classes
        self._names = names
        self._traits = traits
        self._tried: set[type] = set()

    def dumps(self, values: list[Any]) -> bytes:
        out = io.BytesIO()
        pickler = _pickler()(out, protocol=PROTOCOL)
        pickler.names, pickler.traits = self._names, self._traits
        try:
            pickler.dump(values)
            self._try_loading(out.getvalue(), type(values[0]))
        except Exception as error:
            deep = isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError)
            why = "it is nested too deeply" if deep else str(error)
            raise Unsendable(
                f"a record holds a {type(values[0]).__qualname__} that cannot pass between tasks: {why}"
            ) from error
        self._traits.pickled = True
        return out.getvalue()

    def _try_loading(self, data: bytes, kind: type) -> None:
        """Some values pickle and then fail to load, as one whose `__reduce__` is out of date does."""
        # Loading a class that was pickled by value would reset the attributes of the live one.
        if self._traits.unstorable or (kind in self._tried and b"__main__" not in data):
            return
        self._tried.add(kind)
        unpickler = _Unpickler(data, self._classes)
        unpickler.load()
        if unpickler.from_script:
            self._traits.unstorable = f"it holds {unpickler.from_script}, which only this script has"
