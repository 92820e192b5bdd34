"""Loaders whose result the program goes on to change, as in `stop_words().add("etc")`.

What a `functools.cache` function returns is left out of a key, since its code and files determine it. Once
the script changes the result, it counts as a value. A step that changes it changes state.
"""

import collections
import functools
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

from . import modules
from .bytecode import nested_code
from .mutations import CALL, Use, changes, may_change_something, uses_in

_by_script: WeakKeyDictionary[Any, set[Use]] = WeakKeyDictionary()


def is_loader(memo: Any) -> bool:
    code = getattr(memo.__wrapped__, "__code__", None)
    variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return code is not None and not (code.co_argcount or code.co_kwonlyargcount or code.co_flags & variadic)


def note_script(memos: Iterable[Any], reached: Iterable[CodeType]) -> bool:
    """Look through the running script, but for the code `reached`. Returns whether any now counts."""
    loaders = list(filter(is_loader, memos))
    own = {inner for code in reached for inner in nested_code(code)} if loaders else set()
    frame = inspect.currentframe() if loaders else None
    while frame is not None:
        if frame.f_code.co_name == "<module>" and modules.library_of(frame.f_globals) is None:
            codes = [code for code in nested_code(frame.f_code) if code not in own]
            for loader in loaders:
                if uses := set(changes_to(loader, codes, frame.f_globals)):
                    _by_script.setdefault(loader, set()).update(uses)
        frame = frame.f_back
    return any(map(holds_altered, loaders))


def holds_altered(memo: Any) -> bool:
    return _changed_by(memo, _by_script.get(memo, ()))


def holds_state(memo: Any, uses: list[Use]) -> bool:
    """Setting an option on a loaded model again and again is harmless. Adding to a container is not."""
    return _changed_by(memo, uses) and isinstance(memo(), list | dict | set | collections.deque)


def _changed_by(memo: Any, uses: Iterable[Use]) -> bool:
    return any(memo.cache_info().currsize and changes(memo(), use) for use in uses)


def changes_to(memo: Any, codes: Iterable[CodeType], namespace: dict[str, Any]) -> Iterator[Use]:
    """What may be changes to its result, with paths that begin at the result."""
    for code in codes:
        for use in _after_calls(code) if getattr(memo, "__name__", None) in code.co_names else ():
            at = use.path.index(CALL)
            *_, (_, _, called) = modules.follow(namespace, use.path[:at])
            if called is memo:
                yield use._replace(path=use.path[at:])


@functools.lru_cache(maxsize=256)
def _after_calls(code: CodeType) -> list[Use]:
    return [
        use
        for use in uses_in(code, frozenset(), nested=False)
        if use.is_global and CALL in use.path and may_change_something(use, use.path.index(CALL) + 1)
    ]
