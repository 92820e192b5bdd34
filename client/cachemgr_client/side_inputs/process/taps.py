"""Puts taps on libraries' functions: at once on those that are loaded, and on the others as they load."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Tap = Callable[..., Any]
"""Called with the original function, and then with that function's arguments."""


def _tapped(original: Any, tap: Tap) -> Any:
    @functools.wraps(original)
    def tapped(*args: Any, **keywords: Any) -> Any:
        return tap(original, *args, **keywords)

    return tapped


def tap_for_good(owner: Any, name: str, tap: Tap) -> None:
    """For a method or a private function, which the user's code does not hold by name."""
    if (original := getattr(owner, name, None)) is not None:
        setattr(owner, name, _tapped(original, tap))


class Swaps:
    """Taps that are in place only while some watch is entered.

    They are for public functions: a tap that a script imported by name would change its fingerprint.
    """

    def __init__(self) -> None:
        self._users = 0
        self._swaps: list[tuple[dict[str, Any], str, Any, Any]] = []
        self._unlock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._unlock)

    def _unlock(self) -> None:
        self._lock = threading.RLock()

    def add(self, owner: object, name: str, tap: Tap) -> None:
        if (original := getattr(owner, name, None)) is not None:
            with self._lock:
                self._swaps.append((vars(owner), name, original, tapped := _tapped(original, tap)))
                vars(owner)[name] = tapped if self._users else original

    def enter(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                for namespace, name, original, tapped in self._swaps:
                    if namespace[name] is original:
                        namespace[name] = tapped

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for namespace, name, original, tapped in self._swaps:
                    if namespace[name] is tapped:
                        namespace[name] = original


class _Finder:
    """On `sys.meta_path`, so that a library which a step imports is tapped before its first use."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[Any], None]]] = {}

    def when_loaded(self, module: str, install: Callable[[Any], None]) -> None:
        if sys.modules.get(module):
            install(sys.modules[module])
        else:
            self._waiting.setdefault(module, []).append(install)
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self._loaded)  # type: ignore[assignment]
        return spec

    def _loaded(self, module: ModuleType) -> None:
        for install in self._waiting.pop(module.__name__, ()):
            install(module)


class _Loader:
    def __init__(self, loader: Any, loaded: Callable[[ModuleType], None]) -> None:
        self._loader, self._loaded = loader, loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._loaded(module)


when_loaded = _Finder().when_loaded
swaps = Swaps()
draw_swaps = Swaps()
"""These slow each draw from `random`, so they are left out for a step that is known to draw."""
