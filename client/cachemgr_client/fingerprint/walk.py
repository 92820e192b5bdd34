"""Everything that a value reaches: its data at once, its functions, classes and modules from a queue."""

import functools
import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import Any

from . import fills
from .ambient import finds_its_folder, settings_used, source_text
from .reach import Unit
from .reader import Reader
from .tokens import pack, seal
from .units import read_unit
from .watch import Watch

# Code that uses one of these words can see what is otherwise left out.
_INTROSPECTION = {
    **dict.fromkeys(("__doc__", "getdoc"), "docstrings"),
    **dict.fromkeys(("__annotations__", "get_type_hints", "get_annotations", "signature"), "annotations"),
    "__subclasses__": "subclasses",
    **dict.fromkeys(("getsource", "getsourcelines", "findsource"), "source"),
}


class Walk(Reader):
    _start: tuple[object, str]

    @classmethod
    def over(
        cls, value: object, name: str, *, watched: bool, on_path: Callable[[Any], str] | None = None
    ) -> "Walk":
        return cls._over(value, name, watched, on_path, {})

    @classmethod
    def _over(
        cls,
        value: object,
        name: str,
        watched: bool,
        on_path: Callable[[Any], str] | None,
        earlier: Mapping[int, fills.Earlier],
    ) -> "Walk":
        sees: frozenset[str] = frozenset()
        while True:
            walk = cls(Watch() if watched else None, on_path, sees)
            walk._start, walk.earlier = (value, name), earlier
            walk.root.tokens.append(walk.value(value, name, name))
            while walk._queue:
                walk._read(walk._queue.popleft())
            needed = {_INTROSPECTION[word] for word in walk.words if word in _INTROSPECTION}
            # An import adds its module to a package, which may have been read already.
            if needed <= sees and not walk.imported:
                walk._add_settings()
                walk.finished = True
                return walk
            sees |= needed

    def _add_settings(self) -> None:
        self.current = self.root
        if self.packages and self.watch:
            for name, read in settings_used(self.words, self.libraries):
                self.root.tokens.append(self.value(read(), name, None))
                self.watch.setting(read, name)
            if finds_its_folder(self.words, self.libraries):
                folders = sorted({os.path.dirname(file) if file else os.getcwd() for file in self.files})
                self.root.tokens.append(self.value(folders, "the project's folder", None))
            if "source" in self.sees and "inspect" in self.libraries:
                files = sorted({code.co_filename for code in self.codes})
                self.root.tokens.append(self.value(source_text(files), "the source text", None))

    def _read(self, unit: Unit) -> None:
        self.current = unit
        try:
            read_unit(unit, self)
        except Exception as error:
            self.refuse(unit.name, f"could not be read ({type(error).__name__})")

    def changed_by_call(self) -> bool:
        """Whether the value is no longer what it was. Ask right after a call: fills are put down to it."""
        return self.again() is None

    def again(self) -> "Walk | None":
        """A new walk, if nothing has changed since this one but that caches were filled."""
        watched = self.watch is not None
        now = self._over(*self._start, watched, self.on_path, {})
        if now._same_as(self):
            return now
        filled = self._filled()
        while filled:
            earlier = {id(before.owner): was for before, was in filled}
            unfilled = self._over(*self._start, watched, self.on_path, earlier)
            if unfilled._same_as(self):
                break
            # Another thread may have filled more meanwhile.
            known, filled = sum(map(len, earlier.values())), self._filled()
            if sum(len(was) for _, was in filled) <= known:
                return None
        else:
            return None
        if now.obstacle:  # a property holds a connection, say, so there is no digest to stand for this one
            unfilled.before, unfilled.alias = self.before, self.alias
            return unfilled
        fills.remember(now._exact, self.alias, filled)
        return now

    def _filled(self) -> list[tuple[fills.Before, fills.Earlier]]:
        return [(before, earlier) for before in self.before.values() if (earlier := before.filled())]

    def _same_as(self, other: "Walk") -> bool:
        return self._exact == other._exact and bool(self.obstacle) == bool(other.obstacle)

    @functools.cached_property
    def alias(self) -> fills.Alias:
        return fills.alias_of(self._exact, self.before)

    def digest(self) -> str:
        return self.alias.digest

    @functools.cached_property
    def _exact(self) -> str:
        entries: set[bytes] = set()
        for unit in self.units.values():
            if unit.scope.version:
                entries.update(pack((unit.scope.version, *datum)) for datum in unit.data)
            else:
                entries.add(pack((unit.label, unit.tokens)))
        bytecode = importlib.util.MAGIC_NUMBER if self.packages else None
        head = ("fingerprint", 1, bytecode, sorted(self.packages.items()), self.root.tokens)
        return seal(head, sorted(entries)).hex()
