"""Everything that a value reaches: its data at once, its functions, classes and modules from a queue."""

import functools
import importlib.util
import os
from collections.abc import Callable, Mapping
from typing import Any

from . import fills, loaders
from .ambient import finds_its_folder, settings_used, source_text
from .annotations import LAZY_MEMBERS
from .encoding.reader import Reader
from .modules import published_name
from .patches import patchable, patches, registered
from .reach import Unit
from .tokens import pack, seal
from .units import read_unit
from .watch import Watch

# Code that uses one of these words can see what is otherwise left out.
_INTROSPECTION = {
    **dict.fromkeys(("__doc__", "getdoc"), "docstrings"),
    **dict.fromkeys(("__annotations__", "__annotate__", "get_type_hints", "get_annotations"), "annotations"),
    **dict.fromkeys(("signature", "from_callable", "getfullargspec"), "annotations"),
    "__subclasses__": "subclasses",
    **dict.fromkeys(("getsource", "getsourcelines", "findsource"), "source"),
}
_FILLED_IN_CLASSES = frozenset({"__slotnames__", "__annotations__", *LAZY_MEMBERS})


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
        sees: frozenset[str] = frozenset(),
    ) -> "Walk":
        while True:
            walk = cls(Watch() if watched else None, on_path, sees)
            walk._start, walk.earlier = (value, name), earlier
            walk.root.tokens.append(walk.value(value, name, name))
            while walk._queue or walk._follow_quoted() or walk._follow_patches():
                walk._read(walk._queue.popleft())
            needed = {_INTROSPECTION[word] for word in walk.words if word in _INTROSPECTION}
            # An import adds its module to a package, which may have been read already.
            if needed <= sees and not (walk.imported or loaders.note_script(walk.memos.values(), walk.codes)):
                walk._add_settings()
                walk.finished = True
                vars(walk).pop("encoder", None)  # it holds a token for every value
                return walk
            sees |= needed

    def _follow_quoted(self) -> bool:
        """Reach the classes that only the text of an annotation names. Returns whether there were any."""
        quoted, self.quoted = self.quoted, []
        for unit, home, name in quoted:
            named = None if unit.scope.version else home[name]
            if (
                isinstance(named, type)
                and not published_name(named)
                and (id(named), unit.scope) not in self.units
            ):
                self.current = unit
                unit.tokens.append((name, self.value(named, name, None)))
        return bool(self._queue)

    def _follow_patches(self) -> bool:
        """Reach what the user has set on libraries. Returns whether that led to more code."""
        if self.watch is None or not self.packages:  # it has none if a version stands in for all code
            return False
        words, libraries = self.words, self.libraries
        self.current = self.root
        for patch in patches(words, libraries):
            self.watch.binding(vars(patch.owner), patch.name, patch.place)
            if not any(unit.thing is patch.code for unit in self.units.values()):
                self.root.tokens.append((patch.place, self.value(patch.code, patch.place, None)))
        for name, read in registered(libraries, self.codes):
            if name not in self.root.values and (found := read()):
                self.root.tokens.append((name, self.value(found, name, None)))
            self.watch.setting(read, name)
        if not self._queue:
            for owner in patchable(libraries):
                if isinstance(owner, type):
                    self.watch.additions(vars(owner), _FILLED_IN_CLASSES, owner.__name__)
                    for name in vars(owner).keys() & words:
                        self.watch.binding(vars(owner), name, f"{owner.__name__}.{name}")
        return bool(self._queue)

    def _add_settings(self) -> None:
        self.current = self.root
        if self.packages and self.watch:
            for name, read in settings_used(self.words, self.libraries):
                if (setting := read()) is not None:
                    self.root.tokens.append(self.value(setting, name, None))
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

    def with_credentials(self) -> "Walk":
        return self._over(*self._start, True, None, {}, frozenset({"credentials"}))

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
